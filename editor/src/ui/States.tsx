/** What stands in for content, or comments on it. */

import { CircleAlert, CircleCheck, CloudOff, Info, LoaderCircle, TriangleAlert, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { Button } from "./Button";

export const TONES = { error: CircleAlert, warning: TriangleAlert, success: CircleCheck, info: Info };
export type Tone = keyof typeof TONES;

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }) {
  const Icon = TONES[tone];
  return (
    <div className={`notice ${tone}`} role={tone === "error" ? "alert" : undefined}>
      <Icon />
      <div>{children}</div>
    </div>
  );
}

export function Empty({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <Icon />
      <h3>{title}</h3>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div className="empty loading" role="status" aria-label="Loading">
      <LoaderCircle className="spin" />
    </div>
  );
}

export function Failure({ error, onRetry }: { error: Error; onRetry: () => void }) {
  return (
    <Empty icon={CloudOff} title="This could not be loaded">
      <p role="alert">{error.message}</p>
      <Button onClick={onRetry}>Try again</Button>
    </Empty>
  );
}
