/** YAML text, and what it says. */

import { isAlias, isMap, isNode, isScalar, isSeq, parseDocument } from "yaml";
import { mask, unmask } from "./references";
import { block, inline, isBlock, spaces } from "./render";
import { columnAt, isBlockCollection, lineEnd, rootSlot, slotsIn, type Slot } from "./slots";
import { entriesOf, itemsOf, Piece, textOf, unquoted, valueAt, type Path, type Value, type Writable } from "./value";

type Anchors = ReadonlyMap<string, Value>;

export class Doc {
  readonly root: Slot;
  readonly value: Value;
  /** Why the text cannot be read, if it cannot. */
  readonly error: string | undefined;
  readonly anchors: Anchors;

  /** A piece of a config may use the `outer` anchors, those of the whole. */
  constructor(
    readonly text: string,
    readonly outer: Anchors = new Map(),
  ) {
    const parsed = parseDocument(`${mask(text)}\n`, { schema: "failsafe", keepSourceTokens: true });
    const anchors = new Map(outer);
    this.error = parsed.errors[0]?.message.split("\n")[0]?.replace(/:$/, "");
    this.root = rootSlot(text, this.error ? null : parsed.contents);
    this.value = read(this.root.node, anchors);
    this.anchors = anchors;
  }

  static of(value: Writable, outer?: Anchors): Doc {
    const piece = value instanceof Piece ? value : pieceOf(value);
    return new Doc(spaces(piece.form === "block" ? piece.column : 0) + piece.text, outer);
  }

  get(path: Path): Value | undefined {
    return valueAt(this.value, path);
  }

  slotsIn(slot: Slot): Slot[] {
    return slotsIn(this.text, slot);
  }

  /** The root and the slots along `path`, as far as they are written there and not behind an alias. */
  trail(path: Path): Slot[] {
    const trail = [this.root];
    for (const step of path) {
      const next = this.slotsIn(trail.at(-1)!).find(({ key }) => key === step);
      if (!next) break;
      trail.push(next);
    }
    return trail;
  }

  slot(path: Path): Slot | undefined {
    return this.trail(path)[path.length];
  }

  /** The path of the innermost entry around `offset`. */
  pathAt(offset: number, parent = this.root): Path {
    const slot = this.slotsIn(parent).find(({ start, to }) => start <= offset && offset <= to);
    return slot ? [slot.key, ...this.pathAt(offset, slot)] : [];
  }

  piece(path: Path = []): Piece {
    const slot = this.slot(path);
    if (!slot?.node) return pieceOf(this.get(path) ?? null);
    const { text } = this;
    const from = path.length ? slot.from : text.search(/\S/);
    const to = slot.inFlow ? slot.to : lineEnd(text, path.length ? slot.to : text.trimEnd().length);
    const bracketed = slot.inFlow || (to === slot.to && /[{["'*]/.test(text.charAt(from)));
    const form = isBlockCollection(slot.node) ? "block" : bracketed ? "flow" : "line";
    const lead = slot.inFlow || typeof slot.key === "number" ? this.#linesAbove(slot) : [];
    return new Piece(text.slice(from, to), form, columnAt(text, slot.from), slot.node.anchor, lead);
  }

  /** The items of a list. */
  pieces(path: Path): Piece[] {
    return itemsOf(this.get(path)).map((_, index) => this.piece([...path, index]));
  }

  #linesAbove({ previous, start, inFlow }: Slot): string[] {
    const gap = this.text.slice(previous, start);
    const lines = inFlow ? (gap.match(/#.*/g) ?? []) : gap.split("\n").slice(1, -1);
    return lines.map((line) => line.trim());
  }
}

export function pieceOf(value: Writable): Piece {
  return isBlock(value) ? new Piece(block(value, 0), "block") : new Piece(inline(value, true), "flow");
}

function read(node: unknown, anchors: Map<string, Value>): Value {
  let value: Value = null;
  if (isAlias(node)) return anchors.get(node.source) ?? null;
  if (isScalar(node)) {
    const text = unmask(String(node.value ?? ""));
    value = node.type === "PLAIN" && !node.tag ? unquoted(text) : text;
  } else if (isSeq(node)) {
    value = node.items.map((item) => read(item, anchors));
  } else if (isMap(node)) {
    const pairs = node.items.map((pair) => [textOf(read(pair.key, anchors)), read(pair.value, anchors)] as const);
    const { "<<": merged, ...own } = Object.fromEntries(pairs);
    const inherited = [merged]
      .flat()
      .toReversed()
      .flatMap((other) => Object.entries(entriesOf(other)));
    value = { ...Object.fromEntries(inherited), ...own };
  }
  if (isNode(node) && node.anchor) anchors.set(node.anchor, value);
  return value;
}
