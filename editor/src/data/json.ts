import { LosslessNumber, stringify } from "lossless-json";
import { Bare, isEntries, type Value } from "../yaml/value";

/** JSON, with every number as it was spelled. */
export const spelled = (value: unknown): string => stringify(value) ?? "";

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof LosslessNumber);

/** Fields of a config, for the server. It reads text by the field's type, so all scalars can go as text. */
export function asJson(value: Value | undefined): unknown {
  if (value instanceof Bare) return value.text;
  if (Array.isArray(value)) return value.map(asJson);
  if (!isEntries(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, child]) => [key, asJson(child)]));
}
