import type { Diagnostic } from "../api/types";

/** A diagnostic, placed by offsets into its text. */
export interface Problem {
  from: number;
  to: number;
  line: number;
  severity: Diagnostic["severity"];
  message: string;
}

export function placed(text: string, diagnostics: Diagnostic[] = []): Problem[] {
  const lines = text.split("\n");

  /** The server counts lines and code points from 1. */
  function offset(line: number, column: number): number {
    const above = lines.slice(0, line - 1).reduce((sum, { length }) => sum + length + 1, 0);
    return Math.min(text.length, above + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length);
  }

  return diagnostics.map(({ line, column, end_line = line, end_column = column, severity, message, hint }) => {
    const from = offset(line, column);
    // A problem with a whole block is marked on its first line alone.
    const to = Math.max(from, offset(line, end_line > line ? Infinity : end_column));
    return { from, to, line, severity, message: hint ? `${message}; ${hint}` : message };
  });
}

export const worst = (problems: Pick<Problem, "severity">[]): Problem["severity"] =>
  problems.some(({ severity }) => severity === "error") ? "error" : "warning";
