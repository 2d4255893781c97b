import { expect, test } from "vitest";
import { Doc, pieceOf } from "./document";
import { remove, rename, set } from "./edit";
import { Bare, type Path, type Writable } from "./value";

test.each<[string, Path, Writable, string]>([
  ["a: 1   # one\nb: 012\n", ["a"], new Bare("2"), "a: 2   # one\nb: 012\n"],
  ["a: 'x'\n", ["a"], "it's", "a: 'it''s'\n"],
  ["a: # none\nb: on\n", ["a"], "14:00", "a: 14:00 # none\nb: on\n"],
  ["a: &x 1\nb: *x\n", ["a"], "y", "a: &x y\nb: *x\n"],
  ["a: [${A:x,y}, b]\n", ["a", 1], "${B}", "a: [${A:x,y}, ${B}]\n"],
  ["a: [${A}]\n", ["a", 1], "x, y", 'a: [${A}, "x, y"]\n'],
  ["a: {b: 1}\n", ["a", "c", "d"], "e", "a: {b: 1, c: {d: e}}\n"],
  ["a: {} # empty\n", ["a", "b"], "c", "a: # empty\n  b: c\n"],
  ["a: x # why\nb: 1\n", ["a"], "one\ntwo\n", "a: | # why\n  one\n  two\nb: 1\n"],
  ["a: | # why\n  one\n\n# next\nb: 1\n", ["a"], "x", "a: x # why\n\n# next\nb: 1\n"],
  ["a:\n    b: 1\n\n# end\n", ["a", "c"], "500", 'a:\n    b: 1\n    c: "500"\n\n# end\n'],
  ["a: &x {b: 1}\nc: *x\n", ["c", "d"], "e", "a: &x {b: 1}\nc:\n  b: 1\n  d: e\n"],
  ["a: &x {b: 1}\nc:\n  <<: *x\n", ["c", "b"], "e", "a: &x {b: 1}\nc:\n  <<: *x\n  b: e\n"],
  ["a: [b: 1]\n", ["a", 0, "c"], "d", "a: [{b: 1, c: d}]\n"],
  ["a: {b: ['1'], c: 2}\n", ["a", "c"], pieceOf({ d: "e" }), "a:\n  b: ['1']\n  c:\n    d: e\n"],
])("set in %j at %j", (before, path, value, after) => {
  expect(set(new Doc(before), path, value).text).toBe(after);
});

test.each<[string, Path, string]>([
  ["a: 1\n# b\nb:\n  c: 2 # c\nd: 3\n", ["b"], "a: 1\n# b\nd: 3\n"],
  ["- a: 1\n  b: 2\n", [0, "a"], "- b: 2\n"],
  ["a:\n  - x\n  # y\n  - y\n", ["a", 1], "a:\n  - x\n"],
  ["a: {b: 1, c: 2}\n", ["a", "c"], "a: {b: 1}\n"],
  ["a:\n  b: 1\n", ["a", "b"], "a: {}\n"],
])("remove from %j at %j", (before, path, after) => {
  expect(remove(new Doc(before), path).text).toBe(after);
});

test("a key is renamed in place", () => {
  expect(rename(new Doc("a: 1 # one\nb: 2\n"), ["a"], "x: y").text).toBe('"x: y": 1 # one\nb: 2\n');
});

test("any text reads back as it was written, in a block and in brackets", () => {
  const parts = [
    "",
    " ",
    "\n",
    "\t",
    "a",
    ": ",
    " #",
    "-",
    "'",
    '"',
    "\\",
    "{",
    "]",
    ",",
    "null",
    "1",
    "${A}",
    "*",
    "\r",
  ];
  for (const text of parts.flatMap((one) => parts.flatMap((two) => ["", "\n", "b"].map((end) => one + two + end)))) {
    for (const before of ["a:\n  b: x\n  c: 1\n", "a: {b: 'x', c: 1}\n"]) {
      expect(set(new Doc(before), ["a", "b"], text).get(["a"])).toEqual({ b: text, c: new Bare("1") });
    }
  }
});
