import { useState } from "react";
import { useFields, type Place } from "../forms/Fields";
import { useForm } from "../forms/form";
import { Labelled } from "../forms/Labelled";
import { remove, set } from "../yaml/edit";
import { Bare, entriesOf, itemsOf, Piece, textOf, type Path } from "../yaml/value";

/** Each unit, with the fields that fit it. */
const REPEATS: Record<string, { unit: string; fits: string[] }> = {
  seconds: { unit: "seconds", fits: [] },
  minutes: { unit: "minutes", fits: [] },
  hourly: { unit: "hours", fits: [] },
  daily: { unit: "days", fits: ["at"] },
  weekly: { unit: "weeks", fits: ["at", "weekdays"] },
  monthly: { unit: "months", fits: ["at", "day"] },
  yearly: { unit: "years", fits: ["at", "day", "month"] },
};
const OPTIONAL = ["at", "weekdays", "day", "month"];
const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MONTHS = "january february march april may june july august september october november december".split(" ");
const ENDS = { never: "Never", end_on: "On a date", end_after: "After some runs" };

export function RecurrenceForm({ path, schema }: Place) {
  const { doc, change } = useForm();
  const field = useFields({ path, schema });
  const given = entriesOf(doc.get(path));
  const repeat = textOf(given.repeat);
  const { unit, fits } = REPEATS[repeat.toLowerCase()] ?? { unit: "units", fits: OPTIONAL };
  const [end, setEnd] = useState(Object.keys(ENDS).find((name) => given[name]) ?? "never");
  const plain = (placeholder: string) => ({ placeholder, help: "" });

  function chooseRepeat(chosen: string) {
    const unfit = OPTIONAL.filter((name) => !REPEATS[chosen]?.fits.includes(name));
    change((doc) => unfit.reduce((rest, name) => remove(rest, [...path, name]), set(doc, [...path, "repeat"], chosen)));
  }

  function chooseEnd(chosen: string) {
    setEnd(chosen);
    change((doc) => {
      const open = remove(remove(doc, [...path, "end_on"]), [...path, "end_after"]);
      return chosen === "end_after" ? set(open, [...path, chosen], new Bare("10")) : open;
    });
  }

  return (
    <>
      <Labelled path={[...path, "repeat"]} label="Repeat">
        {(wiring) => (
          <select {...wiring} value={repeat} onChange={({ target }) => chooseRepeat(target.value)}>
            {[...new Set([...Object.keys(REPEATS), repeat])].map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        )}
      </Labelled>
      {field("interval", `Every (${unit})`, { help: "" })}
      {fits.includes("at") && field("at", "At", plain("such as 14:00"))}
      {fits.includes("weekdays") && <Weekdays path={[...path, "weekdays"]} />}
      {fits.includes("month") && field("month", "In month", { ...plain("as the start"), suggestions: MONTHS })}
      {fits.includes("day") && field("day", "On day", plain("1 to 31"))}

      {field("start", "Start", plain("now, or Y-M-D H:M"))}
      <Labelled path={[...path, "end"]} label="End">
        {(wiring) => (
          <select {...wiring} value={end} onChange={({ target }) => chooseEnd(target.value)}>
            {Object.entries(ENDS).map(([name, caption]) => (
              <option key={name} value={name}>
                {caption}
              </option>
            ))}
          </select>
        )}
      </Labelled>
      {end === "end_on" && field("end_on", "Last day", plain("Y-M-D"))}
      {end === "end_after" && field("end_after", "Number of runs", plain(""))}
    </>
  );
}

function Weekdays({ path }: { path: Path }) {
  const { doc, put } = useForm();
  const written = itemsOf(doc.get(path)).map(textOf);
  const isOn = (day: string) => written.some((name) => name.toLowerCase().startsWith(day.toLowerCase()));

  function toggle(toggled: string) {
    const days = DAYS.filter((day) => isOn(day) !== (day === toggled));
    put(path, days.length ? new Piece(`[${days.join(", ").toLowerCase()}]`, "flow") : undefined);
  }

  return (
    <div className="whole">
      <Labelled path={path} label="On" group>
        {() => (
          <div className="segments">
            {DAYS.map((day) => (
              <label key={day}>
                <input type="checkbox" checked={isOn(day)} onChange={() => toggle(day)} />
                {day}
              </label>
            ))}
          </div>
        )}
      </Labelled>
    </div>
  );
}
