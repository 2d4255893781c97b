import { ChevronRight, Redo2, Save, Undo2 } from "lucide-react";
import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import type { Stored } from "../api/types";
import { Controls, StateBadge } from "../operating/Controls";
import { looseSteps } from "../pipeline/draft";
import { routes } from "../routes";
import { useCanEdit } from "../session";
import { Button, IconButton } from "../ui/Button";
import { confirm } from "../ui/Confirm";
import { counted } from "../ui/format";
import { Notice } from "../ui/States";
import { toast } from "../ui/Toasts";
import { useUnsaved } from "../unsaved";
import { forEditing } from "../yaml/encoding";
import { ConflictDialog } from "./ConflictDialog";
import { useDraft } from "./useDraft";
import { useProblems } from "./useProblems";
import { useSaving } from "./useSaving";
import { useShortcuts } from "./useShortcuts";
import { TROUBLES, Workbench } from "./Workbench";

/** `stored` is missing for a pipeline that is yet to be created. */
export function Editor({ id, stored }: { id: string; stored?: Stored }) {
  const canEdit = useCanEdit();
  const editor = useDraft(forEditing(stored?.yaml ?? ""));
  const { draft } = editor;
  const { text } = draft.doc;
  const saving = useSaving(id, stored);
  const verdict = useProblems(id, text, canEdit ? undefined : stored?.diagnostics);
  const status = useRequest(saving.saved, () => api.pipeline(id), { poll: 2000 });

  const loose = looseSteps(draft).length;
  const isUnsaved = text !== (saving.saved ?? "") || loose > 0 || draft.trouble === "tangled";
  useUnsaved(isUnsaved);

  async function save() {
    if (!canEdit || !isUnsaved || saving.busy) return;
    if (draft.trouble === "tangled") return toast(TROUBLES.tangled, "error");
    const question = {
      title: `${counted(loose, "node")} not connected`,
      text: "Only what lies between a source and a destination is in the YAML. The rest will not be saved.",
      action: "Save anyway",
    };
    if (!loose || (await confirm(question))) await saving.save(text);
  }

  /** Both texts pass through the history, so that Undo finds either. */
  function settle(merged?: string) {
    const theirs = saving.theirs!;
    editor.load(forEditing(theirs.yaml));
    saving.settle(true);
    if (merged === undefined) return;
    editor.load(merged);
    void saving.save(merged, theirs);
  }

  useShortcuts({ save, undo: editor.undo, redo: editor.redo });

  const current = saving.saved === undefined ? undefined : (status.data ?? stored);
  return (
    <main className="editor">
      <title>{`${id} · streamproc`}</title>
      <header className="editor-bar">
        <a href={routes.list} className="muted">
          Pipelines
        </a>
        <ChevronRight className="faint" />
        <h1>{id}</h1>
        {current ? <StateBadge state={current.state} /> : <span className="badge">new</span>}
        {isUnsaved && <span className="unsaved">Unsaved changes</span>}
        <span className="push" />
        {current && <Controls status={current} onChange={status.reload} />}
        {canEdit && (
          <>
            <span className="divider" />
            <IconButton icon={Undo2} label="Undo" idle={!editor.canUndo} onClick={editor.undo} />
            <IconButton icon={Redo2} label="Redo" idle={!editor.canRedo} onClick={editor.redo} />
            <Button look="primary" icon={Save} busy={saving.busy} idle={!isUnsaved} onClick={save}>
              Save
            </Button>
          </>
        )}
      </header>
      {current?.error && !verdict.problems.length && !isUnsaved && <Notice tone="error">{current.error}</Notice>}
      <Workbench id={id} editor={editor} verdict={verdict} />
      {saving.theirs && (
        <ConflictDialog
          mine={text}
          theirs={forEditing(saving.theirs.yaml)}
          onSave={settle}
          onTakeTheirs={() => settle()}
          onClose={() => saving.settle(false)}
        />
      )}
    </main>
  );
}
