import { useRef } from "react";
import { api } from "../api/api";
import { useRequest } from "../api/hooks";
import type { Status } from "../api/types";

/** Messages a second, once there are two polls to compare. */
export type Rated = Status & { rates?: { received: number; sent: number } };

const POLL = 2000;
/** Rates are means over this many polls, since a schedule works in bursts. */
const SPAN = 5;

export function usePipelines() {
  const polls = useRef<{ at: number; statuses: Status[] }[]>([]);

  async function load(): Promise<Rated[]> {
    const now = { statuses: await api.pipelines(), at: performance.now() };
    const earlier = polls.current;
    polls.current = [...earlier, now].slice(-SPAN);

    function rated(status: Status): Rated {
      const isSame = ({ id }: Status) => id === status.id;
      const oldest = earlier.find(({ statuses }) => statuses.some(isSame));
      const before = oldest?.statuses.find(isSame);
      if (!oldest || !before) return status;
      // The totals start again when the server does.
      const rate = (total: "received" | "sent") =>
        (Math.max(0, status[total] - before[total]) * 1000) / (now.at - oldest.at);
      return { ...status, rates: { received: rate("received"), sent: rate("sent") } };
    }
    return now.statuses.map(rated).sort((one, other) => one.id.localeCompare(other.id));
  }

  return useRequest("pipelines", load, { poll: POLL });
}
