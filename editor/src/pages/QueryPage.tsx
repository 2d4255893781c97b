import { Database, Play, Table2 } from "lucide-react";
import { useMemo, useState } from "react";
import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import type { Stream, Window } from "../api/types";
import { Code } from "../code/Code";
import { sqlOver } from "../code/languages";
import { placed } from "../code/problems";
import { ResultView } from "../data/ResultView";
import { firstSource, newestOf, useStreams } from "../data/streams";
import { LAST_DAY, TimeRange, windowOf } from "../data/TimeRange";
import { Button } from "../ui/Button";
import { count } from "../ui/format";
import { Notice } from "../ui/States";

export function QueryPage() {
  const streams = useStreams(5000);
  const [sql, setSql] = useState("");
  const [range, setRange] = useState(LAST_DAY);
  const [asked, setAsked] = useState<{ sql: string; window: Window; round: number }>();
  const answer = useRequest(asked && String(asked.round), () => api.query(asked!.sql, asked!.window));
  const fields = JSON.stringify(streams.data?.map(({ name, fields }) => [name, fields]));
  const language = useMemo(() => sqlOver(streams.data), [fields]);
  const problems = useMemo(() => placed(asked?.sql ?? "", answer.error?.diagnostics), [answer.error]);

  function run(text: string) {
    setSql(text);
    if (text.trim()) setAsked({ sql: text, window: windowOf(range), round: (asked?.round ?? 0) + 1 });
  }

  return (
    <main className="query-page">
      <title>Query · streamproc</title>
      <aside aria-label="Streams">
        <h3>Streams and tables</h3>
        {streams.error && <Notice tone="error">{streams.error.message}</Notice>}
        {streams.data?.length === 0 && <p className="help">None yet. A Stream or Table destination makes one.</p>}
        {streams.data?.map((stream) => (
          <StreamEntry
            key={stream.name}
            stream={stream}
            isChosen={firstSource(sql)?.name === stream.name}
            onChoose={() => run(newestOf(stream))}
          />
        ))}
      </aside>
      <div className="page">
        <header className="row wrap">
          <h1>Query</h1>
          <span className="push" />
          <TimeRange value={range} onChange={setRange} />
          <Button
            look="primary"
            icon={Play}
            busy={answer.pending}
            idle={!sql.trim()}
            title="Ctrl+Enter"
            onClick={() => run(sql)}
          >
            Run query
          </Button>
        </header>
        <Code
          label="SQL"
          className="tall"
          value={sql}
          extension={language}
          problems={problems}
          placeholder="Choose a stream, or write a SELECT."
          onChange={setSql}
          onRun={() => run(sql)}
        />
        <ResultView answer={answer} />
      </div>
    </main>
  );
}

function StreamEntry({ stream, isChosen, onChoose }: { stream: Stream; isChosen: boolean; onChoose: () => void }) {
  const Icon = stream.kind === "table" ? Table2 : Database;
  return (
    <>
      <button type="button" className="stream" aria-current={isChosen} onClick={onChoose}>
        <Icon /> <span>{stream.name}</span> <small>{count(stream.rows)}</small>
      </button>
      {isChosen && (
        <dl className="mono">
          {stream.fields.map(({ name, type }) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{type.toLowerCase()}</dd>
            </div>
          ))}
        </dl>
      )}
    </>
  );
}
