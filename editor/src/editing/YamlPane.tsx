import { EditorView } from "@codemirror/view";
import { useEffect, useMemo, useRef } from "react";
import { Code, type CodeHandle } from "../code/Code";
import { tinted } from "../code/highlight";
import { languages } from "../code/languages";
import { worst } from "../code/problems";
import { counted } from "../ui/format";
import { TONES } from "../ui/States";
import type { Slot } from "../yaml/slots";
import type { Verdict } from "./useProblems";

interface Props {
  name: string;
  text: string;
  verdict: Verdict;
  /** Where the selected node is written. */
  chosen: Slot | undefined;
  readOnly: boolean;
  onChange: (text: string) => void;
}

export function YamlPane({ name, text, verdict, chosen, readOnly, onChange }: Props) {
  const code = useRef<CodeHandle>(null);
  const { start, to } = chosen ?? {};
  const extension = useMemo(
    () => [languages.yaml, EditorView.lineWrapping, chosen ? tinted(chosen.start, chosen.to) : []],
    [start, to],
  );
  useEffect(() => {
    if (start !== undefined) code.current?.reveal(start, false);
  }, [start]);

  return (
    <section className="yaml-pane" aria-label="YAML">
      <header>
        <span className="mono">{name}</span>
        {text.trim() && <Summary {...verdict} />}
      </header>
      <Code
        ref={code}
        label="Pipeline YAML"
        value={text}
        extension={extension}
        problems={verdict.problems}
        placeholder="Or write or paste a config here."
        readOnly={readOnly}
        undo={false}
        onChange={onChange}
      />
      {verdict.problems.length > 0 && (
        <ul className="problems" aria-label="Problems">
          {verdict.problems.map(({ from, line, severity, message }, index) => {
            const Icon = TONES[severity];
            return (
              <li key={index}>
                <button type="button" onClick={() => code.current?.reveal(from, true)}>
                  <Icon className={severity} />
                  <span>{message}</span>
                  <span className="faint">line {line}</span>
                </button>
              </li>
            );
          })}
        </ul>
      )}
    </section>
  );
}

function Summary({ problems, pending, failure }: Verdict) {
  const tone = failure ? "warning" : problems.length ? worst(problems) : "success";
  const Icon = TONES[tone];
  const words = failure ? "Not checked" : problems.length ? counted(problems.length, "problem") : "Valid";
  return (
    <span className={`row push ${pending ? "faint" : tone}`} role="status" title={failure}>
      {pending ? (
        "Checking…"
      ) : (
        <>
          <Icon /> {words}
        </>
      )}
    </span>
  );
}
