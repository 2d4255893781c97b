/** What a node's form needs to know of the pipeline around it. */

import type { Query } from "../data/query";
import type { Draft } from "../pipeline/draft";
import { reachable } from "../pipeline/graph";
import { Doc } from "../yaml/document";
import { textOf } from "../yaml/value";
import { identify } from "./identity";

/** The query that feeds a step. One that is not connected yet is taken to be fed by any. */
export function queryAbove({ graph, base }: Draft, id: string): Query | undefined {
  const above = reachable(graph, [id], "up");
  const sources = graph.steps.filter(({ kind }) => kind === "input");
  const feeding = sources.filter((source) => above.has(source.id));
  for (const { piece } of feeding.length ? feeding : sources) {
    const doc = Doc.of(piece, base.anchors);
    const { name, path } = identify(doc.value, "input");
    if (name === "query" || name === "promql") return { name, fields: doc.get(path) };
  }
}

/** The pipeline's id, with a number if a component has that label already. */
export function freeLabel({ graph }: Draft, pipeline: string): string {
  const taken = graph.steps.map(({ piece }) => textOf(Doc.of(piece).get(["label"])));
  let label = pipeline;
  for (let number = 2; taken.includes(label); number++) label = `${pipeline}.${number}`;
  return label;
}
