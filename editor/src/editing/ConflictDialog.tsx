import { unifiedMergeView } from "@codemirror/merge";
import { useMemo, useState } from "react";
import { Code } from "../code/Code";
import { languages } from "../code/languages";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";

interface Props {
  mine: string;
  theirs: string;
  onSave: (merged: string) => void;
  onTakeTheirs: () => void;
  onClose: () => void;
}

function chunkButton(type: "accept" | "reject", action: (event: MouseEvent) => void): HTMLElement {
  const textContent = type === "accept" ? "Keep mine" : "Take theirs";
  return Object.assign(document.createElement("button"), { className: "button", textContent, onclick: action });
}

export function ConflictDialog({ mine, theirs, onSave, onTakeTheirs, onClose }: Props) {
  const [merged, setMerged] = useState(mine);
  const extension = useMemo(
    () => [languages.yaml, unifiedMergeView({ original: theirs, mergeControls: chunkButton })],
    [theirs],
  );
  const footer = (
    <>
      <Button onClick={onClose}>Keep editing</Button>
      <Button onClick={onTakeTheirs}>Load their version</Button>
      <Button look="primary" onClick={() => onSave(merged)}>
        Save this text
      </Button>
    </>
  );
  return (
    <Dialog title="Someone else saved this pipeline" size="large" footer={footer} onClose={onClose}>
      <p className="muted">
        It changed on the server while you were editing, so nothing was saved. Lines in <del>red</del> are only in their
        version, and lines in <ins>green</ins> only in yours. Take what you want of theirs, then save. Whichever you
        choose, Undo brings back the other text.
      </p>
      <Code
        label="Your text, compared with theirs"
        className="full"
        value={merged}
        extension={extension}
        onChange={setMerged}
      />
    </Dialog>
  );
}
