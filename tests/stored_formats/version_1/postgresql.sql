CREATE TABLE public.streamproc_format (
    version integer
);
CREATE TABLE public.streamproc_locks (
    schedule text NOT NULL,
    holder text,
    expires timestamp with time zone NOT NULL
);
CREATE TABLE public.streamproc_runs (
    number bigint NOT NULL,
    token text NOT NULL,
    schedule text NOT NULL,
    id text NOT NULL,
    kind text NOT NULL,
    window_start bigint NOT NULL,
    window_end bigint NOT NULL,
    attempt integer NOT NULL,
    started bigint NOT NULL,
    finished bigint,
    status text NOT NULL,
    messages bigint NOT NULL,
    error text NOT NULL
);
ALTER TABLE public.streamproc_runs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.streamproc_runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.streamproc_schedules (
    key text NOT NULL,
    anchor bigint NOT NULL,
    floor bigint NOT NULL,
    last bigint
);
INSERT INTO public.streamproc_format VALUES (1);
INSERT INTO public.streamproc_locks VALUES ('orders', NULL, '2026-12-27 05:47:01.347156+00');
INSERT INTO public.streamproc_runs OVERRIDING SYSTEM VALUE VALUES (1, '1980770461f74c10bd509eaf9c4279e1', 'orders', 'orders@2026-01-01T00:00:00Z', 'live', 1767225599000000000, 1767225600000000000, 1, 1767225600022759000, 1767225600042124000, 'succeeded', 1, '');
INSERT INTO public.streamproc_runs OVERRIDING SYSTEM VALUE VALUES (2, '55fe42cb360248f9a482b7619f730712', 'orders', 'orders@2026-01-01T00:00:01Z', 'live', 1767225600000000000, 1767225601000000000, 1, 1767225601014000000, 1767225601031126000, 'succeeded', 1, '');
INSERT INTO public.streamproc_runs OVERRIDING SYSTEM VALUE VALUES (3, '7dc01e072672482981949cf9514e683f', 'orders', 'orders@2026-01-01T00:00:02Z', 'live', 1767225601000000000, 1767225602000000000, 1, 1767225602006847000, 1767225602019373000, 'succeeded', 1, '');
INSERT INTO public.streamproc_schedules VALUES ('orders', 1767225599505754000, 1767225602000000000, 1767225602000000000);
SELECT pg_catalog.setval('public.streamproc_runs_number_seq', 3, true);
ALTER TABLE ONLY public.streamproc_locks
    ADD CONSTRAINT streamproc_locks_pkey PRIMARY KEY (schedule);
ALTER TABLE ONLY public.streamproc_runs
    ADD CONSTRAINT streamproc_runs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.streamproc_runs
    ADD CONSTRAINT streamproc_runs_token_key UNIQUE (token);
ALTER TABLE ONLY public.streamproc_schedules
    ADD CONSTRAINT streamproc_schedules_pkey PRIMARY KEY (key);
CREATE INDEX streamproc_runs_schedule_number_idx ON public.streamproc_runs USING btree (schedule, number);
