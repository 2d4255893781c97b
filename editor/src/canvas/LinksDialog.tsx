import { canLink, linkId, stepOf, withLinks, withoutLink, type Graph, type Link } from "../pipeline/graph";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import type { Names } from "./elements";

interface Props {
  id: string;
  graph: Graph;
  names: Names;
  onChange: (graph: Graph) => void;
  onClose: () => void;
}

/** Draws and cuts the links of one node without a pointer. */
export function LinksDialog({ id, graph, names, onChange, onClose }: Props) {
  const { kind } = stepOf(graph, id);

  function choices(title: string, notKind: string, linkWith: (other: string) => Link) {
    const others = graph.steps.filter((other) => other.id !== id && other.kind !== notKind);
    return (
      <fieldset className="choices">
        <legend>{title}</legend>
        {others.map((other) => {
          const link = linkWith(other.id);
          const exists = graph.links.some((each) => linkId(each) === linkId(link));
          const { name, identity } = names.get(other.id)!;
          return (
            <label key={other.id}>
              <input
                type="checkbox"
                checked={exists}
                disabled={!exists && !canLink(graph, link)}
                onChange={() => onChange(exists ? withoutLink(graph, link) : withLinks(graph, [link]))}
              />
              {name} <small className="mono">{identity.summary}</small>
            </label>
          );
        })}
        {!others.length && <p className="help">There is no such node yet.</p>}
      </fieldset>
    );
  }

  return (
    <Dialog
      title={`Links of ${names.get(id)!.name}`}
      onClose={onClose}
      footer={
        <Button look="primary" onClick={onClose}>
          Done
        </Button>
      }
    >
      {kind !== "output" && choices("Sends to", "input", (to) => ({ from: id, to }))}
      {kind !== "input" && choices("Receives from", "output", (from) => ({ from, to: id }))}
    </Dialog>
  );
}
