import { api } from "../api/api";
import type { Result, Window } from "../api/types";
import { entriesOf, textOf, type Value } from "../yaml/value";
import { asJson } from "./json";

/** A `query` or `promql` input. */
export interface Query {
  name: string;
  fields: Value | undefined;
}

export function runQuery({ name, fields }: Query, window: Window, limit?: number): Promise<Result> {
  if (name === "promql") return api.promql(asJson(fields), window, limit);
  return api.query(textOf(entriesOf(fields).sql), window, limit);
}
