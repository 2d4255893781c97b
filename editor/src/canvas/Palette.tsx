import { Search } from "lucide-react";
import { useMemo, useState } from "react";
import { allOffers, commonOffers, type Offer } from "../nodes/catalogue";
import { KINDS } from "../nodes/identity";
import type { Kind } from "../pipeline/graph";
import { useSchema } from "../session";

interface Props {
  disabled: boolean;
  onAdd: (offer: Offer) => void;
  onDrag: (offer: Offer | undefined) => void;
}

const ORDER = Object.keys(KINDS) as Kind[];

export function Palette({ disabled, onAdd, onDrag }: Props) {
  const schema = useSchema();
  const [search, setSearch] = useState("");
  const common = useMemo(() => commonOffers(schema), [schema]);
  const all = useMemo(() => ORDER.flatMap((kind) => allOffers(schema, kind)), [schema]);
  const wanted = search.trim().toLowerCase();
  const mentions = (text: string) => text.toLowerCase().includes(wanted);
  const everything = [...common, ...all];
  const found = [
    ...new Set([
      ...everything.filter(({ title }) => mentions(title)),
      ...everything.filter(({ description }) => mentions(description)),
    ]),
  ];

  const button = (offer: Offer) => (
    <button
      key={offer.title}
      type="button"
      className={`offer ${offer.kind}`}
      aria-label={`Add ${offer.title} ${KINDS[offer.kind].toLowerCase()}`}
      title={offer.description}
      draggable
      onClick={() => onAdd(offer)}
      onDragStart={({ dataTransfer }) => {
        dataTransfer.setData("application/x-streamproc-node", offer.title);
        onDrag(offer);
      }}
      onDragEnd={() => onDrag(undefined)}
    >
      <span className="glyph">
        <offer.icon />
      </span>
      <span className="words">
        <strong>{offer.title}</strong>
        <small>{offer.description}</small>
      </span>
    </button>
  );

  return (
    <aside className="palette" aria-label="Components" inert={disabled}>
      <label className="search">
        <Search />
        <input
          type="search"
          aria-label="Search components"
          placeholder="Search"
          value={search}
          onChange={({ target }) => setSearch(target.value)}
        />
      </label>
      <div className="offers">
        {ORDER.map((kind) => {
          const ofKind = (offers: Offer[]) => offers.filter((offer) => offer.kind === kind);
          const shown = ofKind(wanted ? found : common);
          if (wanted && !shown.length) return null;
          return (
            <section key={kind}>
              <h3>{KINDS[kind]}s</h3>
              {shown.map(button)}
              {!wanted && (
                <details>
                  <summary>
                    All {ofKind(all).length} {KINDS[kind].toLowerCase()}s
                  </summary>
                  {ofKind(all).map(button)}
                </details>
              )}
            </section>
          );
        })}
        {!found.length && <p className="help">No component matches.</p>}
      </div>
    </aside>
  );
}
