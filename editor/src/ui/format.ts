/** Numbers and times, in the reader's language and zone. */

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
] as const;

export const count = (number: number): string => number.toLocaleString();

export const counted = (number: number, noun: string): string => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const rate = (perSecond: number): string =>
  `${perSecond.toLocaleString(undefined, { notation: "compact", maximumFractionDigits: 1 })}/s`;

export function relative(time: string): string {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? UNITS[3];
  return new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" }).format(
    Math.round(seconds / length),
    unit,
  );
}

export const moment = (time: string): string =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** An RFC 3339 time on the clock of its own zone, such as `Mon 2028-01-03 14:00:00`. */
export function wallClock(time: string): string {
  const weekday = new Date(time.slice(0, 10)).toLocaleDateString("en", { weekday: "short", timeZone: "UTC" });
  return `${weekday} ${time.slice(0, 10)} ${time.slice(11, 19)}`;
}
