import { useCallback, useEffect, useEffectEvent, useRef, useState } from "react";
import { ApiError } from "./http";

export interface Answer<T> {
  data?: T;
  error?: ApiError;
  pending: boolean;
}

/** Asks whenever `key` changes, unless it is undefined. The last data stays until there is newer. */
export function useRequest<T>(key: string | undefined, ask: () => Promise<T>, { debounce = 0, poll = 0 } = {}) {
  const [answer, setAnswer] = useState<{ key?: string; data?: T; error?: ApiError }>({});
  const [round, setRound] = useState(0);
  const askNow = useEffectEvent(ask);

  useEffect(() => {
    if (key === undefined) return;
    let wanted = true;
    let timer = setTimeout(load, debounce);
    async function load() {
      await askNow().then(
        (data) => wanted && setAnswer({ key, data }),
        (error) => wanted && setAnswer(({ data }) => ({ key, data, error: ApiError.from(error) })),
      );
      if (wanted && poll) timer = setTimeout(load, poll);
    }
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key, round, debounce, poll]);

  const reload = useCallback(() => setRound((count) => count + 1), []);
  return { data: answer.data, error: answer.error, pending: key !== undefined && key !== answer.key, reload };
}

/** Asks when `run` is called, once at a time. */
export function useAction<T>(ask: () => Promise<T>): Answer<T> & { run: () => void; clear: () => void } {
  const [answer, setAnswer] = useState<Answer<T>>({ pending: false });
  const running = useRef(false);

  async function run() {
    if (running.current) return;
    running.current = true;
    setAnswer(({ data }) => ({ data, pending: true }));
    try {
      setAnswer({ data: await ask(), pending: false });
    } catch (error) {
      setAnswer({ error: ApiError.from(error), pending: false });
    }
    running.current = false;
  }

  return { ...answer, run: () => void run(), clear: () => setAnswer({ pending: false }) };
}
