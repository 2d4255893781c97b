/** From a config to its graph. */

import type { Doc } from "../yaml/document";
import { entriesOf, isEntries, itemsOf, textOf, type Path, type Piece, type Value } from "../yaml/value";
import type { Graph, Kind, Step } from "./graph";
import { endsOf, linksOf, type Branch } from "./shape";

export type Side = "input" | "output";

/** A broker that is drawn as links and not as a node. */
export interface Fork {
  ends: string[];
  piece: Piece;
}

interface Reading {
  graph: Graph;
  forks: Fork[];
  paths: Map<string, Path>;
}

export function read(doc: Doc): Reading {
  const steps: Step[] = [];
  const forks: Fork[] = [];
  const paths = new Map<string, Path>();

  function step(kind: Kind, path: Path): string {
    const id = path.join(".");
    steps.push({ id, kind, piece: doc.piece(path), position: { x: 0, y: 0 }, home: path[0] as Step["home"] });
    paths.set(id, path);
    return id;
  }

  const processorsOf = (path: Path) =>
    itemsOf(doc.get([...path, "processors"])).map((_, index) => step("processor", [...path, "processors", index]));

  function branch(side: Side, path: Path): Branch {
    const value = doc.get(path);
    if (path.length === 1 && !isEntries(value)) return { branches: [], processors: [] };
    if (!isFork(value, side, path.length > 1)) {
      return { end: step(side, path), branches: [], processors: processorsOf(path) };
    }
    const list = [...path, "broker", `${side}s`];
    const branches = itemsOf(doc.get(list)).map((_, index) => branch(side, [...list, index]));
    forks.unshift({ ends: branches.flatMap(endsOf), piece: doc.piece(path) });
    return { branches, processors: processorsOf(path) };
  }

  const input = branch("input", ["input"]);
  const pipeline = processorsOf(["pipeline"]);
  const output = branch("output", ["output"]);
  return { graph: { steps, links: linksOf({ input, pipeline, output }) }, forks, paths };
}

/** Links can say that messages merge or fan out. A broker that does more than that stays one node. */
function isFork(value: Value | undefined, side: Side, isNested: boolean): boolean {
  const { broker, processors } = entriesOf(value);
  const { [`${side}s`]: children, pattern = "fan_out", ...settings } = entriesOf(broker);
  const isPlain = textOf(pattern) === "fan_out" && !Object.keys(settings).length;
  // Without processors between them, a broker in a broker would look like one.
  return isPlain && itemsOf(children).length > 1 && (!isNested || itemsOf(processors).length > 0);
}
