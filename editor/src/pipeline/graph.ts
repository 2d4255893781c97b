/** What the canvas shows: components, and the links between them. */

import type { Piece } from "../yaml/value";

export type Kind = "input" | "processor" | "output";

export interface Point {
  x: number;
  y: number;
}

export interface Step {
  id: string;
  kind: Kind;
  piece: Piece;
  position: Point;
  /** The section that it was read from. A processor stays there for as long as its links allow. */
  home?: "input" | "pipeline" | "output";
}

export interface Link {
  from: string;
  to: string;
}

export interface Graph {
  steps: Step[];
  links: Link[];
}

export type Direction = "up" | "down";

export const linkId = ({ from, to }: Link): string => `${from}>${to}`;

export const linksBetween = (tails: string[], heads: string[]): Link[] =>
  tails.flatMap((from) => heads.map((to) => ({ from, to })));

export const idsOf = (steps: Step[], kind?: Kind): string[] =>
  steps.filter((step) => !kind || step.kind === kind).map(({ id }) => id);

export const stepOf = (graph: Graph, id: string): Step => graph.steps.find((step) => step.id === id)!;

export function neighbours({ steps, links }: Graph, id: string, direction: Direction): string[] {
  const [near, far] = direction === "down" ? (["from", "to"] as const) : (["to", "from"] as const);
  const linked = links.filter((link) => link[near] === id).map((link) => link[far]);
  return idsOf(steps).filter((other) => linked.includes(other));
}

/** The starts themselves are included. */
export function reachable(graph: Graph, starts: string[], direction: Direction): Set<string> {
  const found = new Set(starts);
  for (const id of found) neighbours(graph, id, direction).forEach((next) => found.add(next));
  return found;
}

export function only({ steps, links }: Graph, keep: (id: string) => boolean): Graph {
  return { steps: steps.filter(({ id }) => keep(id)), links: links.filter(({ from, to }) => keep(from) && keep(to)) };
}

export function canLink(graph: Graph, { from, to }: Link): boolean {
  const fits = stepOf(graph, from).kind !== "output" && stepOf(graph, to).kind !== "input";
  return fits && !neighbours(graph, from, "down").includes(to) && !reachable(graph, [to], "down").has(from);
}

export function withLinks(graph: Graph, added: Link[]): Graph {
  return { ...graph, links: [...graph.links, ...added.filter((link) => canLink(graph, link))] };
}

export function withoutLink(graph: Graph, gone: Link): Graph {
  return { ...graph, links: graph.links.filter((link) => linkId(link) !== linkId(gone)) };
}

export function withStep(graph: Graph, step: Step): Graph {
  const index = graph.steps.findIndex(({ id }) => id === step.id);
  return { ...graph, steps: index < 0 ? [...graph.steps, step] : graph.steps.with(index, step) };
}

/** What led to the step now leads to what followed it. */
export function withoutStep(graph: Graph, gone: string): Graph {
  const bridge = linksBetween(neighbours(graph, gone, "up"), neighbours(graph, gone, "down"));
  return withLinks(
    only(graph, (id) => id !== gone),
    bridge,
  );
}

export function withStepOnLink(graph: Graph, step: Step, link: Link): Graph {
  const through = [
    { from: link.from, to: step.id },
    { from: step.id, to: link.to },
  ];
  return withLinks(withStep(withoutLink(graph, link), step), through);
}

/** Puts a processor directly after a source, or directly before a destination. */
export function withStepBeside(graph: Graph, step: Step, end: Step): Graph {
  const [near, far] = end.kind === "input" ? (["from", "to"] as const) : (["to", "from"] as const);
  const handedOver = graph.links.map((link) => (link[near] === end.id ? { ...link, [near]: step.id } : link));
  return { steps: [...graph.steps, step], links: [...handedOver, { from: end.id, to: end.id, [far]: step.id }] };
}

/** The processor with which this one can change places, if the two are in one straight run. */
export function swapPartner(graph: Graph, id: string, direction: Direction): string | undefined {
  const [other, ...more] = neighbours(graph, id, direction);
  if (!other || more.length || neighbours(graph, other, direction === "up" ? "down" : "up").length > 1) return;
  return [id, other].every((each) => stepOf(graph, each).kind === "processor") ? other : undefined;
}

export function swapped(graph: Graph, one: string, other: string): Graph {
  const swap = (id: string) => (id === one ? other : id === other ? one : id);
  const steps = graph.steps.map((place) => {
    const { id, piece } = stepOf(graph, swap(place.id));
    return { ...place, id, piece };
  });
  return { steps, links: graph.links.map(({ from, to }) => ({ from: swap(from), to: swap(to) })) };
}
