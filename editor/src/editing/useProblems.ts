import { useMemo } from "react";
import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import type { Diagnostic } from "../api/types";
import { placed, type Problem } from "../code/problems";

export interface Verdict {
  problems: Problem[];
  /** The text has changed since it was checked, or could not be checked. */
  pending: boolean;
  failure?: string;
}

/** What `validate` says of the text. A viewer may not validate, and is shown what was `known` of the file. */
export function useProblems(id: string, text: string, known: Diagnostic[] | undefined): Verdict {
  const checks = !known && text.trim() !== "";
  const check = async () => placed(text, (await api.validate(id, text)).diagnostics);
  const { data, error, pending } = useRequest(checks ? text : undefined, check, { debounce: 300 });
  const problems = useMemo(() => (checks ? (data ?? []) : placed(text, known)), [checks, data, known]);
  return { problems, pending, failure: checks ? error?.message : undefined };
}
