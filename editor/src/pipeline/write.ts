/** From a graph back into the config that it was read from. */

import { Doc, pieceOf } from "../yaml/document";
import { remove, set, setItems } from "../yaml/edit";
import { entriesOf, isEntries, type Path, type Piece } from "../yaml/value";
import { stepOf, type Graph } from "./graph";
import type { Fork, Side } from "./read";
import { endsOf, type Branch, type Shape } from "./shape";

const NEW_BROKER = { input: { broker: {} }, output: { broker: { pattern: "fan_out" } } };

export function write(base: Doc, forks: Fork[], graph: Graph, shape: Shape): { doc: Doc; paths: Map<string, Path> } {
  const paths = new Map<string, Path>();
  const unused = new Set(forks);

  function placed(id: string, path: Path): Piece {
    paths.set(id, path);
    return stepOf(graph, id).piece;
  }

  const processors = (ids: string[], owner: Path) =>
    ids.map((id, index) => placed(id, [...owner, "processors", index]));

  function brokerFor(branch: Branch, side: Side): Piece {
    const fork = [...unused].find(({ ends }) => endsOf(branch).some((end) => ends.includes(end)));
    if (fork) unused.delete(fork);
    return fork?.piece ?? pieceOf(NEW_BROKER[side]);
  }

  function written(branch: Branch, side: Side, path: Path): Piece {
    const piece = branch.end ? placed(branch.end, path) : brokerFor(branch, side);
    const before = Doc.of(piece, base.anchors);
    const list = ["broker", `${side}s`];
    const children = branch.branches.map((child, index) => written(child, side, [...path, ...list, index]));
    const forked = branch.end ? before : setItems(before, list, children);
    const after = setItems(forked, ["processors"], processors(branch.processors, path));
    return after === before ? piece : after.piece().replacing(piece);
  }

  function withSide(doc: Doc, side: Side, before: string[]): Doc {
    if (!endsOf(shape[side]).length) return isEntries(doc.get([side])) ? remove(doc, [side]) : doc;
    const piece = written(shape[side], side, [side]);
    if (piece.equals(doc.piece([side]))) return doc;
    // Under a key there is no line above for an item's comments, so they go inside.
    const comments = piece.lead.filter(Boolean).map((line) => `${line}\n${" ".repeat(piece.column)}`);
    return set(doc, [side], piece.form === "block" ? piece.withText(comments.join("") + piece.text) : piece, before);
  }

  function withPipeline(doc: Doc): Doc {
    const changed = setItems(doc, ["pipeline", "processors"], processors(shape.pipeline, ["pipeline"]), ["output"]);
    const isEmptied = changed !== doc && !Object.keys(entriesOf(changed.get(["pipeline"]))).length;
    return isEmptied ? remove(changed, ["pipeline"]) : changed;
  }

  const doc = withSide(withPipeline(withSide(base, "input", ["buffer", "pipeline", "output"])), "output", []);
  return { doc, paths };
}
