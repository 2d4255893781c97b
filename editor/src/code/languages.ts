import { json } from "@codemirror/lang-json";
import { PostgreSQL, sql } from "@codemirror/lang-sql";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { tags } from "@lezer/highlight";
import type { Stream } from "../api/types";

const TOKENS: [RegExp, string | null][] = [
  [/#.*/y, "comment"],
  [/"(\\.|[^"\\])*"?|'[^']*'?/y, "string"],
  [/\d+(\.\d+)?|(true|false|null)\b/y, "number"],
  [/(root|this|let|meta|map|match|if|else|import|abort|by|without)\b/y, "keyword"],
  [/\w+!?(?=\()|[@%$]\w+/y, "propertyName"],
  [/\w+|[^]/y, null],
];

/** Bloblang, VRL and PromQL are alike enough to be coloured as one. */
const script = StreamLanguage.define({
  token(line) {
    for (const [pattern, style] of TOKENS) {
      pattern.lastIndex = line.pos;
      if (!pattern.test(line.string)) continue;
      line.pos = pattern.lastIndex;
      return style;
    }
    return null;
  },
});

export const languages = { yaml: yaml(), json: json(), script, text: [] };

/** SQL that completes the names of streams and their fields. */
export function sqlOver(streams: Stream[] = []): Extension {
  const schema = Object.fromEntries(streams.map(({ name, fields }) => [name, fields.map((field) => field.name)]));
  return sql({ dialect: PostgreSQL, schema, upperCaseKeywords: true, defaultTable: streams[0]?.name });
}

export const colours = syntaxHighlighting(
  HighlightStyle.define([
    { tag: tags.comment, color: "var(--faint)" },
    { tag: tags.propertyName, color: "var(--code-key)" },
    { tag: [tags.keyword, tags.labelName], color: "var(--code-keyword)" },
    { tag: tags.string, color: "var(--code-string)" },
    { tag: [tags.number, tags.bool, tags.null], color: "var(--code-number)" },
    { tag: [tags.separator, tags.punctuation], color: "var(--muted)" },
  ]),
);
