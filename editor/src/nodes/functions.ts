/** A Function node: a program, alone or in a `processors` list with one `flatten` before or after it. */

import { nameOf } from "../schema/components";
import { Doc } from "../yaml/document";
import { remove, set, setItems } from "../yaml/edit";
import { itemsOf, valueAt, type Path, type Value } from "../yaml/value";

export const LANGUAGES = { vrl: "VRL", mutation: "Bloblang", mapping: "Bloblang", bloblang: "Bloblang" };
export type Language = keyof typeof LANGUAGES;

/** When the program runs, as to flattening. */
type Timing = "after" | "before" | "never";

export interface FunctionNode {
  language: Language;
  timing: Timing;
  /** The path of the program. */
  path: Path;
  /** The settings of `flatten`. */
  flatten?: Value;
}

const isLanguage = (name: string): name is Language => Object.hasOwn(LANGUAGES, name);

export function functionIn(value: Value): FunctionNode | undefined {
  const name = nameOf(value, "processor");
  if (isLanguage(name)) return { language: name, timing: "never", path: [name] };

  const steps = itemsOf(valueAt(value, ["processors"]));
  const names = steps.map((step) => nameOf(step, "processor"));
  const index = 1 - names.indexOf("flatten");
  const language = names[index] ?? "";
  if (names.length !== 2 || !isLanguage(language)) return;
  const flatten = valueAt(steps, [1 - index, "flatten"]);
  return { language, timing: index ? "after" : "before", path: ["processors", index, language], flatten };
}

export function withTiming(doc: Doc, { timing: old }: FunctionNode, timing: Timing): Doc {
  const pieces = doc.pieces(["processors"]);
  if (old !== "never" && timing !== "never") return setItems(doc, ["processors"], pieces.toReversed());

  const program = old === "never" ? remove(doc, ["label"]).piece() : pieces[old === "after" ? 1 : 0]!;
  const steps = timing === "after" ? [{ flatten: {} }, program] : [program, { flatten: {} }];
  const changed = Doc.of(timing === "never" ? program : { processors: steps }, doc.outer);
  const label = doc.get(["label"]);
  return label ? set(changed, ["label"], label, Object.keys(changed.value ?? {})) : changed;
}
