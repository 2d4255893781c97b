/** A tint on the lines of the node that is selected. */

import type { Extension } from "@codemirror/state";
import { Decoration, EditorView } from "@codemirror/view";

const tint = Decoration.line({ class: "cm-chosen" });

export function tinted(from: number, to: number): Extension {
  return EditorView.decorations.compute(["doc"], ({ doc }) => {
    const [first, last] = [from, to].map((offset) => doc.lineAt(Math.min(offset, doc.length)).number);
    const lines = Array.from({ length: last! - first! + 1 }, (_, index) => doc.line(first! + index));
    return Decoration.set(lines.map((line) => tint.range(line.from)));
  });
}
