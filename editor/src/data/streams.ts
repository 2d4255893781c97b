import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import type { Stream } from "../api/types";

export const useStreams = (poll = 0) => useRequest("streams", api.streams, { poll });

/** Always in quotes, since a stream may be named like a keyword. */
export const quoted = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export function newestOf({ name, kind }: Stream): string {
  return `SELECT * FROM ${quoted(name)}${kind === "stream" ? " ORDER BY _timestamp DESC" : ""}`;
}

/** The first stream that a query reads from. */
export function firstSource(sql: string): { name: string; with(other: string): string } | undefined {
  const found = /(\bfrom\s+)("(?:[^"]|"")*"|\w+)(?![\w(]|\s*\))/i.exec(sql);
  if (!found) return;
  const [whole, keyword = "", name = ""] = found;
  return {
    name: name.replaceAll('"', "").toLowerCase(),
    with: (other) => sql.slice(0, found.index) + keyword + quoted(other) + sql.slice(found.index + whole.length),
  };
}
