/** The draft, and its history for undo. Typing and changes on the canvas share one. */

import { useRef, useState } from "react";
import { draftOf, withGraph, type Draft } from "../pipeline/draft";
import type { Graph } from "../pipeline/graph";
import { toastError } from "../ui/Toasts";

const REMEMBERED = 200;
/** Keystrokes with less than this many milliseconds between them are undone together. */
const BURST = 800;

interface History {
  past: Draft[];
  draft: Draft;
  future: Draft[];
}

export function useDraft(first: string) {
  const [{ past, draft, future }, setHistory] = useState<History>(() => ({
    past: [],
    draft: draftOf(first),
    future: [],
  }));
  const typedAt = useRef(0);

  function push(next: (draft: Draft) => Draft, joins = false) {
    typedAt.current = 0;
    setHistory(({ past, draft }) => ({
      past: joins ? past : [...past, draft].slice(-REMEMBERED),
      draft: next(draft),
      future: [],
    }));
  }

  return {
    draft,
    canUndo: past.length > 0,
    canRedo: future.length > 0,
    type(text: string) {
      push((old) => draftOf(text, old), Date.now() - typedAt.current < BURST);
      typedAt.current = Date.now();
    },
    load: (text: string) => push(() => draftOf(text)),
    change(graph: Graph) {
      try {
        const changed = withGraph(draft, graph);
        push(() => changed);
      } catch (error) {
        toastError(error);
      }
    },
    arrange: (graph: Graph) => setHistory({ past, future, draft: { ...draft, graph } }),
    undo() {
      typedAt.current = 0;
      if (past.length) setHistory({ past: past.slice(0, -1), draft: past.at(-1)!, future: [draft, ...future] });
    },
    redo() {
      if (future.length) setHistory({ past: [...past, draft], draft: future[0]!, future: future.slice(1) });
    },
  };
}
