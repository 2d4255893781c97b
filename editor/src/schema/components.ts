/** The components that the schema offers. */

import { entriesOf, textOf, type Value } from "../yaml/value";
import type { Schema } from "./field";

const BESIDE = ["label", "type"];

export const componentSchema = (root: Schema, kind: string, name: string): Schema | undefined =>
  root.$defs?.[kind]?.dependentSchemas?.[name] && root.$defs[kind].properties?.[name];

/** All that the policy allows. */
export function componentNames(root: Schema, kind: string): string[] {
  const names = Object.keys(root.$defs?.[kind]?.dependentSchemas ?? {});
  return names.filter((name) => !root["x-disabled"]?.includes(`${kind}:${name}`));
}

/** Which component a value is. Beside an input or an output, `processors` is a field and not the component. */
export function nameOf(value: Value | undefined, kind: string): string {
  const entries = entriesOf(value);
  const isOwn = (key: string) => !BESIDE.includes(key) && (key !== "processors" || kind === "processor");
  return Object.keys(entries).find(isOwn) ?? textOf(entries.type);
}
