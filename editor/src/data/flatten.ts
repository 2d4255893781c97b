import { entriesOf, textOf, type Value } from "../yaml/value";
import { isObject } from "./json";

/** What the `flatten` processor with these settings makes of a sample row. */
export function flattened(row: unknown, settings: Value | undefined): unknown {
  const { separator = "_", max_depth, lowercase } = entriesOf(settings);
  const deepest = Number(textOf(max_depth)) || Infinity;
  const cased = (key: string) => (/^(true|yes|on)$/i.test(textOf(lowercase)) ? key.toLowerCase() : key);

  function fields(object: Record<string, unknown>, prefix: string, depth: number): [string, unknown][] {
    return Object.entries(object).flatMap(([key, value]) =>
      isObject(value) && Object.keys(value).length && depth < deepest
        ? fields(value, prefix + key + textOf(separator), depth + 1)
        : [[cased(prefix + key), value] as [string, unknown]],
    );
  }

  return isObject(row) ? Object.fromEntries(fields(row, "", 0)) : row;
}
