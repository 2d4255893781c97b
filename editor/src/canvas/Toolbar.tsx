import { Panel, useReactFlow } from "@xyflow/react";
import { Maximize, Network, ZoomIn, ZoomOut } from "lucide-react";
import { IconButton } from "../ui/Button";
import type { Command } from "./commands";

export const FIT = { padding: { x: "28px", y: "60px" }, maxZoom: 1 } as const;

export function Toolbar({ commands, onTidy }: { commands: Command[]; onTidy: () => void }) {
  const flow = useReactFlow();
  return (
    <>
      {commands.length > 0 && (
        <Panel position="top-right" className="tools" role="group" aria-label="Selection">
          {commands.map(({ label, icon, captioned, keys, run }) => (
            <IconButton
              key={label}
              icon={icon}
              label={label}
              title={`${label} (${keys[0]})`}
              aria-keyshortcuts={keys.join(" ")}
              idle={!run}
              onClick={run}
              className={captioned ? "captioned" : ""}
            >
              {captioned && label}
            </IconButton>
          ))}
        </Panel>
      )}
      <Panel position="bottom-left" className="tools" role="group" aria-label="View">
        <IconButton icon={ZoomOut} label="Zoom out" onClick={() => flow.zoomOut()} />
        <IconButton icon={ZoomIn} label="Zoom in" onClick={() => flow.zoomIn()} />
        <IconButton icon={Maximize} label="Fit to view" onClick={() => flow.fitView(FIT)} />
        <IconButton icon={Network} label="Tidy the layout" onClick={onTidy} />
      </Panel>
    </>
  );
}
