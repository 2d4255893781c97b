import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { pieceOf } from "../yaml/document";
import type { Writable } from "../yaml/value";
import { draftOf, looseSteps, withGraph, type Draft } from "./draft";
import { linkId, swapped, withLinks, withoutLink, withoutStep, withStep, withStepOnLink, type Kind } from "./graph";
import { applied, opened } from "./settings";

const step = (id: string, kind: Kind, value: Writable) => ({
  id,
  kind,
  piece: pieceOf(value),
  position: { x: 0, y: 0 },
});

const linked = (draft: Draft, from: string, to: string) => withGraph(draft, withLinks(draft.graph, [{ from, to }]));

const added = (draft: Draft, ...made: Parameters<typeof step>) =>
  withGraph(draft, withStep(draft.graph, step(...made)));

const CHAIN = `# Heading
input:
  kafka: {addresses: [\${BROKER:localhost:9092}], topics: ['a']}

pipeline:
  processors:
    # First
    - &first
      mapping: |
        root = this

    # Second
    - log: {message: on} # why

output:
  file:
    path: "out.txt" # where
`;

const NESTED = `x-shared: &shared {noop: {}}
input:
  broker:
    inputs:
    - stdin: {}
      processors: [*shared]
    - generate: {mapping: root = 1}
  processors:
  - noop: {}
output:
  broker:
    outputs:
      - drop: {}
      # Inner
      - processors: [{noop: {}}]
        broker: {outputs: [{stdout: {}}, {drop: {}}]}
      - broker: {pattern: round_robin, outputs: [{stdout: {}}, {drop: {}}]}
`;

const JSON_TEXT = '{"input": {"stdin": {}}, "pipeline": {"processors": [{"noop": {}}]}, "output": {"drop": {}}}';

const examples = readdirSync("../configs").filter((name) => name.endsWith(".yaml"));

describe.each([
  ["a chain", CHAIN],
  ["nested brokers", NESTED],
  ["JSON", JSON_TEXT],
  ...examples.map((name) => [name, readFileSync(`../configs/${name}`, "utf8")]),
])("%s", (_, text) => {
  const draft = draftOf(text);

  test("is written back unchanged", () => {
    expect(draft.trouble).toBeUndefined();
    expect(withGraph(draft, draft.graph).doc.text).toBe(text);
  });

  test("is the same after any link is cut and drawn again", () => {
    for (const link of draft.graph.links) {
      expect(linked(withGraph(draft, withoutLink(draft.graph, link)), link.from, link.to).doc.text).toBe(text);
    }
  });

  test("reads back as drawn after a processor is put on any link", () => {
    for (const link of draft.graph.links) {
      const changed = withGraph(draft, withStepOnLink(draft.graph, step("new", "processor", { sleep: "1s" }), link));
      if (changed.trouble) continue;
      const named = (id: string) => changed.paths.get(id)!.join(".");
      const drawn = changed.graph.links.map(({ from, to }) => linkId({ from: named(from), to: named(to) }));
      expect(draftOf(changed.doc.text).graph.links.map(linkId).sort()).toEqual(drawn.sort());
      expect(text.match(/# .*/g)?.filter((comment) => !changed.doc.text.includes(comment)) ?? []).toEqual([]);
    }
  });
});

test("processors change places with their comments and anchors", () => {
  const draft = draftOf(CHAIN);
  const { text } = withGraph(draft, swapped(draft.graph, "pipeline.processors.0", "pipeline.processors.1")).doc;
  expect(text).toContain("    # Second\n    - log: {message: on} # why\n    # First\n    - &first\n      mapping: |\n");
});

test("a second destination makes a broker, and its own transforms go with it", () => {
  let draft = added(added(draftOf(CHAIN), "keep", "processor", { noop: {} }), "drop", "output", { drop: {} });
  draft = linked(draft, "keep", "drop");
  expect([draft.doc.text, looseSteps(draft).length]).toEqual([CHAIN, 2]);

  draft = linked(draft, "pipeline.processors.1", "keep");
  expect(draft.doc.text.split("output:\n")[1]).toBe(`  broker:
    pattern: fan_out
    outputs:
      - file:
          path: "out.txt" # where
      - drop: {}
        processors:
          - noop: {}
`);
  expect(withGraph(draft, withoutStep(draft.graph, "drop")).doc.text).toBe(CHAIN);
});

test("processors that are typed into a source's or destination's own YAML become nodes", () => {
  let draft = draftOf("input:\n  stdin: {}\n  processors:\n    - noop: {}\noutput:\n  drop: {}\n");
  const processors = [{ sleep: "1s" }, { sleep: "2s" }];
  for (const [id, own] of [
    ["input", { stdin: {} }],
    ["output", { drop: {} }],
  ] as const) {
    draft = withGraph(draft, applied(draft, { ...opened(draft, id), piece: pieceOf({ ...own, processors }) }));
  }
  expect(draft.doc.value).toEqual({ input: { stdin: {}, processors }, output: { drop: {}, processors } });
  expect(draft.paths.size).toBe(6);
});

test("a second source merges with the first, once it reaches every destination", () => {
  let draft = draftOf("input: {stdin: {}}\noutput: {broker: {outputs: [{drop: {}}, {stdout: {}}]}}\n");
  draft = linked(added(draft, "more", "input", { inproc: "a" }), "more", "output.broker.outputs.0");
  expect(draft.trouble).toBe("tangled");
  draft = linked(draft, "more", "output.broker.outputs.1");
  expect(draft.doc.get(["input"])).toEqual({ broker: { inputs: [{ stdin: {} }, { inproc: "a" }] } });
});

test("a broker that does more than fan out is one node", () => {
  expect(draftOf(NESTED).graph.steps.filter(({ piece }) => piece.text.includes("round_robin"))).toHaveLength(1);
});

test("links that no config has leave the text alone", () => {
  const draft = linked(draftOf(CHAIN), "input", "output");
  expect([draft.trouble, draft.doc.text]).toEqual(["tangled", CHAIN]);
});

test("a new pipeline is written in the order of its flow", () => {
  let draft = added(added(draftOf(""), "out", "output", { drop: {} }), "in", "input", { stdin: {} });
  draft = linked(linked(added(draft, "step", "processor", { noop: {} }), "step", "out"), "in", "step");
  expect(draft.doc.text).toBe("input:\n  stdin: {}\npipeline:\n  processors:\n    - noop: {}\noutput:\n  drop: {}\n");
});
