import type { Window } from "../api/types";

const MINUTES = {
  "Last 15 minutes": 15,
  "Last hour": 60,
  "Last 6 hours": 360,
  "Last 24 hours": 1440,
  "Last 7 days": 10080,
  "Last 30 days": 43200,
};

interface Range {
  name: keyof typeof MINUTES | "All time" | "Custom";
  from?: string;
  to?: string;
}

export const LAST_DAY: Range = { name: "Last 24 hours" };

export function windowOf({ name, from, to }: Range): Window {
  const utc = (time?: string | number) => (time ? new Date(time).toISOString() : undefined);
  if (name === "All time") return {};
  if (name === "Custom") return { from: utc(from), to: utc(to) };
  return { from: utc(Date.now() - MINUTES[name] * 60_000), to: utc(Date.now()) };
}

export function TimeRange({ value, onChange }: { value: Range; onChange: (range: Range) => void }) {
  const bound = (end: "from" | "to", label: string) => (
    <input
      type="datetime-local"
      className="fit"
      max="9998-12-31T23:59"
      aria-label={`${label}, in your time zone`}
      title={`${label}, in your time zone`}
      value={value[end] ?? ""}
      onChange={({ target }) => onChange({ ...value, [end]: target.value })}
    />
  );
  return (
    <>
      <select
        aria-label="Time range"
        className="fit"
        value={value.name}
        onChange={({ target }) => onChange({ ...value, name: target.value as Range["name"] })}
      >
        {[...Object.keys(MINUTES), "All time", "Custom"].map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      {value.name === "Custom" && (
        <>
          {bound("from", "From")}
          {bound("to", "To")}
        </>
      )}
    </>
  );
}
