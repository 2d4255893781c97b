/** The shape of a config: sources that merge, one run of processors, and destinations that fan out. */

import { idsOf, linkId, linksBetween, neighbours, only, reachable, stepOf } from "./graph";
import type { Direction, Graph, Link } from "./graph";

/** An input or an output with its own processors. It is one component, or else a broker of branches. */
export interface Branch {
  end?: string;
  branches: Branch[];
  processors: string[];
}

export interface Shape {
  input: Branch;
  pipeline: string[];
  output: Branch;
}

export const endsOf = (branch: Branch): string[] => (branch.end ? [branch.end] : branch.branches.flatMap(endsOf));

const membersOf = ({ end, branches, processors }: Branch): string[] => [
  ...(end ? [end] : branches.flatMap(membersOf)),
  ...processors,
];

export function linksOf({ input, pipeline, output }: Shape): Link[] {
  const links: Link[] = [];
  const join = (tails: string[], heads: string[]) => {
    links.push(...linksBetween(tails, heads));
    return heads;
  };
  const through = (tails: string[], ids: string[]) => ids.reduce((last, id) => join(last, [id]), tails);
  const merge = ({ end, branches, processors }: Branch): string[] =>
    through(end ? [end] : branches.flatMap(merge), processors);
  const fanOut = (tails: string[], { end, branches, processors }: Branch) => {
    const last = through(tails, processors);
    if (end) join(last, [end]);
    branches.forEach((branch) => fanOut(last, branch));
  };
  fanOut(through(merge(input), pipeline), output);
  return links;
}

/** The shape of the connected part of a graph, or undefined if no config has such links. */
export function shapeOf(whole: Graph): Shape | undefined {
  const graph = connectedPart(whole);
  const sources = idsOf(graph.steps, "input");
  const reached = sources.map((source) => reachable(graph, [source], "down"));
  const isMerged = (id: string) => !sources.includes(id) && reached.every((each) => each.has(id));
  const outermost = (part: Graph, direction: Direction) =>
    idsOf(part.steps).filter((id) => !neighbours(part, id, direction).length);

  const input = grow(
    graph,
    outermost(
      only(graph, (id) => !isMerged(id)),
      "down",
    ),
    "up",
  );
  const output = grow(graph, outermost(only(graph, isMerged), "up"), "down");
  const shape = shareOut(graph, input, output);

  const members = [...membersOf(input), ...membersOf(output)];
  const spelled = (links: Link[]) => links.map(linkId).sort().join();
  const isExact = members.length === graph.steps.length && spelled(linksOf(shape)) === spelled(graph.links);
  return isExact ? shape : undefined;
}

/** All that lies between a source and a destination. Until there is such a way, the chain from the first source. */
function connectedPart(graph: Graph): Graph {
  const sources = idsOf(graph.steps, "input");
  const heads = idsOf(graph.steps.filter(({ id, home }) => home && !neighbours(graph, id, "up").length));
  const starts = sources.length ? sources : heads;
  const fed = reachable(graph, starts, "down");
  const delivered = reachable(graph, idsOf(graph.steps, "output"), "up");
  const complete = only(graph, (id) => fed.has(id) && delivered.has(id));
  if (complete.steps.length) return complete;

  const chain = new Set(starts.slice(0, 1));
  for (const id of chain)
    neighbours(graph, id, "down")
      .slice(0, 1)
      .forEach((next) => chain.add(next));
  return only(graph, (id) => chain.has(id));
}

function grow(graph: Graph, ids: string[], direction: Direction): Branch {
  const processors: string[] = [];
  while (ids.length === 1 && stepOf(graph, ids[0]!).kind === "processor") {
    processors.push(ids[0]!);
    ids = neighbours(graph, ids[0]!, direction);
  }
  if (direction === "up") processors.reverse();
  if (ids.length === 1) return { end: ids[0], branches: [], processors };
  return { branches: ids.map((id) => grow(graph, [id], direction)), processors };
}

/** Processors that see every message can be written in any of the three sections. Each stays where it was. */
function shareOut(graph: Graph, input: Branch, output: Branch): Shape {
  const trunk = output.processors;
  const homes = trunk.map((id) => stepOf(graph, id).home);
  const cut = homes.findIndex((home) => home === "pipeline" || home === "output");
  const from = endsOf(input).length ? homes.slice(0, cut < 0 ? undefined : cut).lastIndexOf("input") + 1 : 0;
  const firstOfOutput = homes.indexOf("output", Math.max(from, homes.lastIndexOf("pipeline")));
  const to = firstOfOutput < 0 || !endsOf(output).length ? trunk.length : firstOfOutput;
  return {
    input: { ...input, processors: [...input.processors, ...trunk.slice(0, from)] },
    pipeline: trunk.slice(from, to),
    output: { ...output, processors: trunk.slice(to) },
  };
}
