/** The page that the address names, and the question before unsaved work is left. */

import { useEffect, useState } from "react";
import { adoptLinkedToken } from "./api/token";
import { confirm } from "./ui/Confirm";

export const routes = {
  list: "#/",
  query: "#/query",
  pipeline: (id: string) => `#/pipelines/${id}`,
  create: (id: string) => `#/new/${id}`,
};

let unsaved = 0;

export function useUnsaved(isUnsaved: boolean): void {
  useEffect(() => {
    if (!isUnsaved) return;
    const warn = (event: Event) => event.preventDefault();
    unsaved++;
    addEventListener("beforeunload", warn);
    return () => {
      unsaved--;
      removeEventListener("beforeunload", warn);
    };
  }, [isUnsaved]);
}

export async function mayLeave(): Promise<boolean> {
  const text = "This pipeline has changes that are not saved.";
  return !unsaved || confirm({ title: "Leave without saving?", text, action: "Discard changes", danger: true });
}

/** The parts of the address after `#/`. */
export function useRoute(): string[] {
  const [hash, setHash] = useState(location.hash);

  useEffect(() => {
    async function follow({ oldURL }: HashChangeEvent) {
      if (adoptLinkedToken()) return location.reload();
      if (await mayLeave()) setHash(location.hash);
      else history.pushState(null, "", oldURL);
    }
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);

  return hash.split("/").slice(1);
}
