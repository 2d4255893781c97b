import { History, Pause, Play, Zap } from "lucide-react";
import { useState } from "react";
import { api } from "../api/api";
import type { State, Status } from "../api/types";
import { useCanEdit } from "../session";
import { IconButton } from "../ui/Button";
import { toast, toastError } from "../ui/Toasts";
import { RunsDialog } from "./RunsDialog";

const DONE = { pause: "is paused", resume: "is resumed", run: "is running now" };

export function StateBadge({ state }: { state: State }) {
  return <span className={`badge state ${state}`}>{state}</span>;
}

/** Run now, pause or resume, and the run history of a pipeline. */
export function Controls({ status: { id, state, schedules }, onChange }: { status: Status; onChange: () => void }) {
  const canEdit = useCanEdit();
  const [showsRuns, setShowsRuns] = useState(false);
  const [busy, setBusy] = useState<keyof typeof DONE>();
  const isActive = state === "running" || state === "starting";
  const toggle = isActive ? "pause" : "resume";

  const send = (command: keyof typeof DONE) => async () => {
    setBusy(command);
    await api.command(id, command).then(() => toast(`${id} ${DONE[command]}.`), toastError);
    setBusy(undefined);
    onChange();
  };

  return (
    <>
      {canEdit && schedules.length > 0 && (
        <IconButton icon={Zap} label={`Run ${id} now`} busy={busy === "run"} idle={!isActive} onClick={send("run")} />
      )}
      {schedules.length > 0 && (
        <IconButton icon={History} label={`Run history of ${id}`} onClick={() => setShowsRuns(true)} />
      )}
      {canEdit && (
        <IconButton
          icon={isActive ? Pause : Play}
          label={`${isActive ? "Pause" : state === "paused" ? "Resume" : "Restart"} ${id}`}
          busy={busy === toggle}
          idle={state === "invalid"}
          onClick={send(toggle)}
        />
      )}
      {showsRuns && <RunsDialog id={id} onClose={() => setShowsRuns(false)} />}
    </>
  );
}
