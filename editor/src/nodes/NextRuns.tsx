import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import { asJson } from "../data/json";
import { wallClock } from "../ui/format";
import { Notice } from "../ui/States";
import type { Entries } from "../yaml/value";

export function NextRuns({ schedule }: { schedule: Entries }) {
  const fields = asJson(schedule);
  const { data, error, pending } = useRequest(JSON.stringify(fields), () => api.forecast(fields), { debounce: 200 });

  return (
    <section className="next-runs" aria-label="Next runs" aria-busy={pending} aria-live="polite">
      {error && <Notice tone="error">{error.message}</Notice>}
      {data && !error && (
        <>
          <h3>{data.description}</h3>
          <table>
            <thead>
              <tr>
                <th>Next runs</th>
                <th>Window</th>
              </tr>
            </thead>
            <tbody>
              {data.runs.map((run) => (
                <tr key={run.time}>
                  <td title={run.starts}>{wallClock(run.starts)}</td>
                  <td title={`${run.window_start} to ${run.window_end}`}>{span(run.window_start, run.window_end)}</td>
                </tr>
              ))}
            </tbody>
          </table>
          {data.over && (
            <p className="help">{data.runs.length ? "After that the schedule is over." : "This schedule is over."}</p>
          )}
          {data.warnings.map((warning) => (
            <Notice key={warning} tone="warning">
              {warning}
            </Notice>
          ))}
        </>
      )}
    </section>
  );
}

/** Times alone within a day, and else with the day. */
function span(start: string, end: string): string {
  const [from, to] =
    start.slice(0, 10) === end.slice(0, 10) ? [11, 19] : start.slice(0, 4) === end.slice(0, 4) ? [5, 16] : [0, 10];
  return [start, end].map((time) => time.slice(from, to).replace("T", " ")).join(" – ");
}
