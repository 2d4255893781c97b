/** Where nodes stand. A config has no room for positions, so they follow from its links, top to bottom. */

import { neighbours, type Graph, type Point, type Step } from "./graph";

export const NODE = { width: 248, height: 68 };
const PITCH = { x: NODE.width + 24, y: NODE.height + 44 };

const mean = (numbers: number[]): number => numbers.reduce((sum, each) => sum + each, 0) / numbers.length;

export function laidOut(graph: Graph): Graph {
  const rows = new Map<string, number>();
  function rowOf(id: string): number {
    if (!rows.has(id)) rows.set(id, Math.max(-1, ...neighbours(graph, id, "up").map(rowOf)) + 1);
    return rows.get(id)!;
  }

  const columns = new Map<string, number>();
  for (let row = 0; columns.size < graph.steps.length; row++) {
    const wanted = graph.steps
      .filter(({ id }) => rowOf(id) === row)
      .map(({ id }) => {
        const above = neighbours(graph, id, "up").map((parent) => columns.get(parent)!);
        return { id, column: above.length ? mean(above) : 0 };
      });
    wanted.sort((one, other) => one.column - other.column);
    let free = -Infinity;
    const spread = wanted.map(({ column }) => (free = Math.max(column, free + 1)));
    const drift = mean(spread) - mean(wanted.map(({ column }) => column));
    wanted.forEach(({ id }, index) => columns.set(id, spread[index]! - drift));
  }

  const moved = (step: Step) => ({
    ...step,
    position: { x: columns.get(step.id)! * PITCH.x, y: rowOf(step.id) * PITCH.y },
  });
  return { ...graph, steps: graph.steps.map(moved) };
}

export function spotBelow({ steps }: Graph): Point {
  return { x: 0, y: Math.max(-PITCH.y, ...steps.map(({ position }) => position.y)) + PITCH.y };
}
