# Datasette 0.65 reads all of this as metadata. 1.0 reads the queries from datasette.yml, which is
# a link to this file. `datasette demo_db` finds both.
title: Colour search demo
description_html: |
  <style>
    .demo { display: flex; flex-wrap: wrap; gap: 8px; margin: 8px 0 20px; }
    .demo img { display: block; width: min(144px, 21vw); aspect-ratio: 1; object-fit: cover; border-radius: 6px; }
    .demo .word { padding: 10px 16px 10px 10px; border: 1px solid #ccc; border-radius: 24px; text-decoration: none; }
    .demo i { display: inline-block; width: 24px; height: 24px; margin-right: 8px; border-radius: 50%; vertical-align: middle; }
  </style>
  <p>Search 72 paintings and photographs by their colours. <strong>Pick a picture</strong> to find others like it:</p>
  <div class="demo">
    <a href="demo/images/-/colorhist?_like=52"><img src="demo/images/-/colorhist/thumbnail/52" alt="A space station above the Earth"></a>
    <a href="demo/images/-/colorhist?_like=7"><img src="demo/images/-/colorhist/thumbnail/7" alt="A green valley"></a>
    <a href="demo/images/-/colorhist?_like=61"><img src="demo/images/-/colorhist/thumbnail/61" alt="Daffodils"></a>
    <a href="demo/images/-/colorhist?_like=71"><img src="demo/images/-/colorhist/thumbnail/71" alt="A cup of coffee"></a>
    <a href="demo/images/-/colorhist?_like=37"><img src="demo/images/-/colorhist/thumbnail/37" alt="Ships in a lagoon"></a>
    <a href="demo/images/-/colorhist?_like=5"><img src="demo/images/-/colorhist/thumbnail/5" alt="Flowers"></a>
    <a href="demo/images/-/colorhist?_like=19"><img src="demo/images/-/colorhist/thumbnail/19" alt="A landscape at sunset"></a>
    <a href="demo/images/-/colorhist?_like=48"><img src="demo/images/-/colorhist/thumbnail/48" alt="An aurora"></a>
  </div>
  <p><strong>Or pick a colour:</strong></p>
  <div class="demo">
    <a class="word" href="demo/images/-/colorhist?_color=blue"><i style="background: #2b6bd0"></i>blue</a>
    <a class="word" href="demo/images/-/colorhist?_color=green"><i style="background: #3c9a46"></i>green</a>
    <a class="word" href="demo/images/-/colorhist?_color=olive"><i style="background: #6b7433"></i>olive</a>
    <a class="word" href="demo/images/-/colorhist?_color=brown"><i style="background: #7d5030"></i>brown</a>
    <a class="word" href="demo/images/-/colorhist?_color=warm"><i style="background: #d9823b"></i>warm</a>
    <a class="word" href="demo/images/-/colorhist?_color=pastel"><i style="background: #e6dcc3"></i>pastel</a>
  </div>
  <p>You can also <a href="demo/images/-/colorhist">search with a picture of your own</a>, see
  <a href="demo/images/-/colorhist/overview">the colours of the whole collection</a>, or count them on
  <a href="demo/images">Datasette's own table page</a>.</p>
license: Public domain or CC0, as each row states
databases:
  demo:
    tables:
      images:
        label_column: title
        facets:
          - color: main_color
          - collection
        columns:
          year: The first year of the date, for filtering and sorting
          dated: The date as its source gives it
    queries:
      similar_pictures:
        title: Pictures like this one
        description: >-
          colorhist_like gives the rows nearest to a stored row, best first.
          Enter an id from the images table, such as 19.
        sql: |-
          with hit as (
            select json_extract(value, '$.key') as id, json_extract(value, '$.score') as score,
                   key + 1 as rank
            from json_each((select colorhist_like('images', coalesce(nullif(:id, ''), 19), 6)))
          )
          select thumbnail, id, title, artist, round(score, 3) as score
          from hit cross join images using (id) cross join images_colorhist_thumbs using (id)
          order by rank
      by_colour:
        title: Pictures in these colours
        description: >-
          colorhist_search takes a colour text: try "olive", "warm", "blue, white" or "brown, not black".
        sql: |-
          with hit as (
            select json_extract(value, '$.key') as id, json_extract(value, '$.score') as score,
                   key + 1 as rank
            from json_each((
              select colorhist_search('images', coalesce(nullif(:colors, ''), 'blue'), 6)
            ))
          )
          select thumbnail, palette, id, title, artist, round(score, 3) as score
          from hit cross join images using (id) cross join images_colorhist using (id)
            cross join images_colorhist_thumbs using (id)
          order by rank
      green_after_1880:
        title: Green, and painted after 1880
        description: The option "keys" narrows the rows before they are ranked.
        sql: |-
          with hit as (
            select json_extract(value, '$.key') as id, json_extract(value, '$.score') as score,
                   key + 1 as rank
            from json_each((
              select colorhist_search('images', 'green', 6, json_object('keys', (
                select json_group_array(id) from images where year > 1880 and collection != 'NASA'
              )))
            ))
          )
          select thumbnail, id, title, artist, year, round(score, 3) as green
          from hit cross join images using (id) cross join images_colorhist_thumbs using (id)
          order by rank
      sky_over_sand:
        title: Sky above, sand below
        description: >-
          A sketch is a grid of colours, here of three rows. An empty cell matches anything.
        sql: |-
          with hit as (
            select json_extract(value, '$.key') as id, json_extract(value, '$.score') as score,
                   key + 1 as rank
            from json_each((
              select colorhist_search('images', '3x1:#8fb4d0,,#a08c64', 5)
            ))
          )
          select thumbnail, layout, id, title, round(score, 3) as score
          from hit cross join images using (id) cross join images_colorhist using (id)
            cross join images_colorhist_thumbs using (id)
          order by rank
      compare_measures:
        title: The measures side by side
        description: >-
          Each scalar function compares two descriptors, so it can go anywhere in a query.
          Enter an id, such as 19. For euclid and quad, lower is nearer.
        sql: |-
          select thumbnail, b.palette, b.id, title,
                 round(palette_similarity(a.swatches, b.swatches), 3) as palettes,
                 round(layout_similarity(a.layout, b.layout), 3) as layouts,
                 round(hist_intersect(a.hsv, b.hsv), 3) as intersection,
                 round(hist_euclid(a.hsv, b.hsv), 3) as euclid,
                 round(quad_dist(a.hsv, b.hsv), 4) as quad,
                 colorwise_votes(a.blocks, b.blocks) as votes,
                 round(signature_similarity(a.signature, b.signature), 3) as signature
          from images_colorhist b join images using (id) join images_colorhist_thumbs using (id)
            join images_colorhist a on a.id = coalesce(nullif(:id, ''), 19)
          order by palettes desc
          limit 12
      colours_of_each_century:
        title: The colours of each century
        description: hist_mean averages histograms, and palette_match gives one colour's share.
        sql: |-
          select year / 100 * 100 as century, count(*) as pictures,
                 hist_mean(subject) as colours,
                 round(avg(palette_match(swatches, 'blue')), 3) as blue,
                 round(avg(palette_match(swatches, 'brown')), 3) as brown
          from images join images_colorhist using (id)
          where year is not null
          group by century
          order by century
