import { inline } from "../yaml/render";
import { entriesOf, itemsOf, Piece, textOf, type Value } from "../yaml/value";

export const EMPTY_COMPARISON = new Piece('{field: "", op: "=", value: ""}', "flow");

export const JOINS = { all: "and", any: "or" } as const;
export type Join = keyof typeof JOINS;

export const joinsIn = (clause: Value | undefined): Join[] =>
  (["all", "any"] as const).filter((join) => Array.isArray(entriesOf(clause)[join]));

/** A condition in a line, such as `a > 1 and (b = 2 or c = 3)`. */
export function clauseText(clause: Value | undefined): string {
  const { field, op, value, ...lists } = entriesOf(clause);
  if (!joinsIn(clause).length) return textOf(field) && `${textOf(field)} ${textOf(op)} ${inline(value ?? null, false)}`;
  const part = (item: Value) => (joinsIn(item).length ? `(${clauseText(item)})` : clauseText(item));
  return joinsIn(clause)
    .map((join) => itemsOf(lists[join]).map(part).join(` ${JOINS[join]} `))
    .join(" and ");
}
