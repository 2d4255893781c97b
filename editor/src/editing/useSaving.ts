import { useState } from "react";
import { api } from "../api/api";
import { ApiError } from "../api/http";
import type { Stored } from "../api/types";
import { routes } from "../routes";
import { toast, toastError } from "../ui/Toasts";
import { forEditing, forSaving } from "../yaml/encoding";

type File = Pick<Stored, "yaml" | "version">;

/** Saves over the version that the text was made from, and over no other. */
export function useSaving(id: string, first: File | undefined) {
  const [file, setFile] = useState(first);
  const [theirs, setTheirs] = useState<File>();
  const [busy, setBusy] = useState(false);

  /** Who refused a save may have been first with another version, or may have deleted the file. */
  async function explain(error: ApiError, over: File | undefined) {
    if (error.diagnostics.length) return toast(`Not saved: ${error.diagnostics[0]!.message}`, "error");
    if (error.status === 412 || (error.status === 400 && !over)) return setTheirs(await api.pipeline(id));
    throw error;
  }

  async function save(text: string, over = file) {
    const yaml = forSaving(text, over?.yaml ?? "");
    setBusy(true);
    try {
      const { version, state } = await (over ? api.replace(id, yaml, over.version) : api.create(id, yaml));
      setFile({ yaml, version });
      history.replaceState(null, "", routes.pipeline(id));
      toast(state === "paused" ? "Saved. The pipeline stays paused." : "Saved. The pipeline is active.");
    } catch (error) {
      await explain(ApiError.from(error), over).catch((cause) => {
        if (ApiError.from(cause).status !== 404) return toastError(cause);
        if (!over) return toastError(error);
        setFile(undefined);
        toast("Not saved: this pipeline was deleted meanwhile. Save again to create it anew.", "error");
      });
    }
    setBusy(false);
  }

  return {
    /** The text that the server has. */
    saved: file && forEditing(file.yaml),
    /** The version that got there first. */
    theirs,
    busy,
    save,
    /** Ends a conflict. With `accept`, further saves go over their version. */
    settle(accept: boolean) {
      if (accept) setFile(theirs);
      setTheirs(undefined);
    },
  };
}
