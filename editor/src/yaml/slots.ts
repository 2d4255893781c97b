/** Where in the text each value stands. */

import { isCollection, isMap, isNode, isScalar, type Node, type YAMLMap, type YAMLSeq } from "yaml";
import { unmask } from "./references";

export interface Slot {
  key: string | number;
  /** Undefined where nothing is written. */
  node: Node | undefined;
  /** The start of the key or the dash. */
  start: number;
  /** Just after the colon or the dash. */
  opening: number;
  /** The value itself, without its anchor or the comment after it. */
  from: number;
  to: number;
  /** The end of the entry before, or else the parent's opening. */
  previous: number;
  inFlow: boolean;
}

export const lineStart = (text: string, offset: number): number => text.slice(0, offset).lastIndexOf("\n") + 1;

export const lineEnd = (text: string, offset: number): number => offset + text.slice(offset).search(/\r?\n|$/);

export const columnAt = (text: string, offset: number): number => offset - lineStart(text, offset);

export const isBlockCollection = (node: Node | undefined): boolean => isCollection(node) && !node.flow;

export function rootSlot(text: string, root: unknown): Slot {
  return slot(text, root, { key: "", start: 0, opening: 0, previous: 0, inFlow: false });
}

/** The entries of a list or map. An alias has none of its own. */
export function slotsIn(text: string, parent: Pick<Slot, "node" | "opening">): Slot[] {
  const { node } = parent;
  // In `[a: b]` the map has no braces, so nothing can be added to it.
  if (!isCollection(node) || !node.srcToken) return [];
  const slots: Slot[] = [];
  for (const [value, place] of isMap(node) ? pairsOf(text, node) : itemsOf(node)) {
    slots.push(slot(text, value, { ...place, previous: slots.at(-1)?.to ?? parent.opening, inFlow: !!node.flow }));
  }
  return slots;
}

type Place = Pick<Slot, "key" | "start" | "opening">;

function pairsOf(text: string, map: YAMLMap): [unknown, Place][] {
  return map.items.map(({ key, value }) => {
    const [start, end] = (key as Node).range!;
    const colon = /^\s*:/.exec(text.slice(end))?.[0] ?? "";
    return [value, { key: isScalar(key) ? unmask(String(key.value)) : "", start, opening: end + colon.length }];
  });
}

function itemsOf({ items, srcToken }: YAMLSeq): [unknown, Place][] {
  const tokens = srcToken?.type === "block-seq" ? srcToken.items : [];
  const dashes = tokens.flatMap(({ start }) => start.filter(({ type }) => type === "seq-item-ind"));
  const flowTokens = srcToken?.type === "flow-collection" ? srcToken.items : [];
  return items.map((item, key) => {
    const dash = dashes[key];
    const anchor = flowTokens[key]?.start.find(({ type }) => type === "anchor");
    const start = dash?.offset ?? anchor?.offset ?? (item as Node).range![0];
    return [item, { key, start, opening: dash ? start + 1 : start }];
  });
}

function slot(text: string, value: unknown, place: Omit<Slot, "node" | "from" | "to">): Slot {
  if (!isNode(value) || value.range![0] === value.range![1]) {
    return { ...place, node: undefined, from: place.opening, to: place.opening };
  }
  const [from, end] = value.range!;
  // The parser's range of a block takes in blank lines, and comments that belong to what follows.
  const last = isBlockCollection(value) ? slotsIn(text, { ...place, node: value }).at(-1) : undefined;
  return { ...place, node: value, from, to: last?.to ?? from + text.slice(from, end).trimEnd().length };
}
