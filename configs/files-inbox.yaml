# yaml-language-server: $schema=../config-schema/streamproc.schema.json
# Turn the CSV and JSON Lines files in a folder, gzipped or not, into one file, and delete each once it is written.
input:
  file:
    paths: ["${INBOX:inbox}/*"]
    delete_on_finish: true
    scanner:
      switch:
        - re_match_name: '\.csv(\.gz)?$'
          scanner:
            csv: {}
        - scanner:
            json_documents: {}

output:
  file:
    path: ${OUT_DIR:out}/all.jsonl
