#!/bin/sh
# Builds the demo's database: demo_db/build.sh DB
set -eu
db=${1:?Give the database to create, such as demo_db/demo.db}
here=$(dirname "$0")

# The credits become an ordinary table. `dated` keeps "ca. 1892-96", and `year` is its first year.
sqlite-utils create-table "$db" images --pk id \
    id integer title text artist text year integer dated text \
    collection text licence text source text path text
sqlite-utils insert "$db" images "$here/credits.csv" --csv --empty-null --import re --convert '
row["path"], row["artist"], row["dated"] = row.pop("file"), row.pop("author"), row["year"]
year = re.search(r"\d{4}", row["dated"] or "")
row["year"] = year and int(year[0])
return row'
sqlite-utils enable-fts "$db" images title artist

sqlite-utils colorhist ingest "$db" --table images --path-column path --root "$here/images"
