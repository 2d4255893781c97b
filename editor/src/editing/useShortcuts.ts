import { useEffect, useEffectEvent } from "react";

/** Ctrl or Cmd with S, Z and Y, anywhere on the page. */
export function useShortcuts({ save, undo, redo }: Record<"save" | "undo" | "redo", () => unknown>): void {
  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    const action = { s: save, y: redo, z: event.shiftKey ? redo : undo }[event.key.toLowerCase()];
    const hasOwnHistory = action !== save && event.target instanceof HTMLInputElement;
    if (!action || !(event.ctrlKey || event.metaKey) || hasOwnHistory) return;
    event.preventDefault();
    if (!document.querySelector("dialog[open]")) action();
  });

  useEffect(() => {
    const listener = (event: KeyboardEvent) => onKeyDown(event);
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);
}
