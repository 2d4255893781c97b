import { X } from "lucide-react";
import { useId, useLayoutEffect, useRef, type KeyboardEvent, type ReactNode } from "react";
import { IconButton } from "./Button";

interface Props {
  title: string;
  size?: "small" | "medium" | "wide" | "large";
  /** Stands beside the title. */
  tools?: ReactNode;
  footer?: ReactNode;
  onClose: () => void;
  children: ReactNode;
}

const CONTROLS = ":is(a[href], button, input, select, summary, [contenteditable=true], [tabindex='0']):not(:disabled)";

const controlsIn = (element: Element) =>
  [...element.querySelectorAll<HTMLElement>(CONTROLS)].filter((control) => control.checkVisibility());

/** Modal for as long as it is rendered. The focus stays inside, and goes back afterwards. */
export function Dialog({ title, size = "small", tools, footer, onClose, children }: Props) {
  const ref = useRef<HTMLDialogElement>(null);
  const titleId = useId();

  useLayoutEffect(() => {
    const dialog = ref.current!;
    dialog.showModal();
    [...dialog.querySelectorAll(".dialog-body, footer")].flatMap(controlsIn)[0]?.focus();
    return () => dialog.close();
  }, []);

  function onKeyDown(event: KeyboardEvent) {
    // The shortcuts of the page behind must not act.
    event.stopPropagation();
    if (event.defaultPrevented) return;
    if (event.key === "Escape") {
      event.preventDefault();
      onClose();
    } else if (event.key === "Tab") {
      const controls = event.shiftKey ? controlsIn(ref.current!).reverse() : controlsIn(ref.current!);
      if (event.target !== controls.at(-1)) return;
      event.preventDefault();
      controls[0]?.focus();
    }
  }

  return (
    <dialog
      ref={ref}
      className={`dialog ${size}`}
      aria-labelledby={titleId}
      onKeyDown={onKeyDown}
      onCancel={(event) => {
        event.preventDefault();
        onClose();
      }}
    >
      <header>
        <h2 id={titleId}>{title}</h2>
        {tools}
        <IconButton icon={X} label="Close" onClick={onClose} />
      </header>
      <div className="dialog-body">{children}</div>
      {footer && <footer>{footer}</footer>}
    </dialog>
  );
}
