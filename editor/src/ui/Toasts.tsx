import { useEffect, useState } from "react";
import { ApiError } from "../api/http";
import { Notice, type Tone } from "./States";

interface Toast {
  text: string;
  tone: Tone;
}

let show: (toast: Toast) => void;

export const toast = (text: string, tone: Tone = "success"): void => show({ text, tone });

export const toastError = (error: unknown): void => toast(ApiError.from(error).message, "error");

/** Where `toast` appears. */
export function Toasts() {
  const [shown, setShown] = useState<Toast>();
  useEffect(() => void (show = setShown), []);
  useEffect(() => {
    const timer = setTimeout(() => setShown(undefined), shown?.tone === "error" ? 9000 : 3500);
    return () => clearTimeout(timer);
  }, [shown]);

  return (
    <div className="toasts" role="status">
      {shown && <Notice tone={shown.tone}>{shown.text}</Notice>}
    </div>
  );
}
