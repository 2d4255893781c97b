import { Play } from "lucide-react";
import { useMemo, useRef, useState } from "react";
import { useAction } from "../api/hooks";
import type { Stream } from "../api/types";
import { languages, sqlOver } from "../code/languages";
import { placed } from "../code/problems";
import { runQuery } from "../data/query";
import { ResultView } from "../data/ResultView";
import { StreamPicker } from "../data/StreamPicker";
import { firstSource, quoted, useStreams } from "../data/streams";
import { LAST_DAY, TimeRange, windowOf } from "../data/TimeRange";
import { Fields, useFields, type Place } from "../forms/Fields";
import { useForm } from "../forms/form";
import { CodeInput } from "../forms/Scalars";
import { Button } from "../ui/Button";
import { Segments } from "../ui/Segments";
import { rename, set } from "../yaml/edit";
import { textOf, type Piece } from "../yaml/value";

const LANGUAGES = { query: "SQL", promql: "PromQL" };
const BLANK = { query: { sql: "" }, promql: { url: "", query: "" } };
type Name = keyof typeof LANGUAGES;

export function QueryForm({ path, schema }: Place) {
  const name = path.at(-1) as Name;
  const { doc, put, change, readOnly } = useForm();
  const field = useFields({ path, schema });
  const streams = useStreams().data;
  const [range, setRange] = useState(LAST_DAY);
  const setAside = useRef<Partial<Record<Name, Piece>>>({});
  const answer = useAction(() => runQuery({ name, fields: doc.get(path) }, windowOf(range), 100));
  const sql = textOf(doc.get([...path, "sql"]));
  const language = useMemo(() => sqlOver(streams), [streams]);
  const problems = useMemo(() => placed(sql, answer.error?.diagnostics), [answer.error]);

  function switchTo(other: Name) {
    answer.clear();
    setAside.current[name] = doc.piece(path);
    change((doc) => rename(set(doc, path, setAside.current[other] ?? BLANK[other]), path, other));
  }

  function pick({ name }: Stream) {
    put([...path, "sql"], firstSource(sql)?.with(name) ?? `SELECT * FROM ${quoted(name)}`);
  }

  const code = { keep: true, className: "tall", onRun: answer.run };
  return (
    <div className="stack">
      <div className="row wrap">
        <Segments label="Query language" options={LANGUAGES} value={name} disabled={readOnly} onChange={switchTo} />
        {name === "query" && (
          <StreamPicker streams={streams ?? []} value={firstSource(sql)?.name} disabled={readOnly} onChange={pick} />
        )}
        <span className="push" />
        <TimeRange value={range} onChange={setRange} />
        <Button icon={Play} busy={answer.pending} disabled={readOnly && name === "promql"} onClick={answer.run}>
          Run query
        </Button>
      </div>
      {name === "query" ? (
        <CodeInput
          {...code}
          path={[...path, "sql"]}
          label="SQL query"
          extension={language}
          problems={problems}
          placeholder="SELECT service, count(*) AS requests FROM logs GROUP BY service"
        />
      ) : (
        <>
          {field("url", "Prometheus URL", { placeholder: "http://localhost:9090", help: "" })}
          <CodeInput
            {...code}
            key="promql"
            path={[...path, "query"]}
            label="PromQL query"
            extension={languages.script}
            placeholder="sum by (job) (increase(http_requests_total[5m]))"
          />
        </>
      )}
      <ResultView answer={answer} />
      <Fields key={name} path={path} schema={schema} except={["sql", "url", "query"]} more="More query settings" />
    </div>
  );
}
