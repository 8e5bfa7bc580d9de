"""A Euclidean scan in few columns, for rows that lie near a subspace or in clusters.

No orthogonal projection increases a distance. Rows are projected on the principal axes of a sample (`basis`),
rounded to bytes (`encoding`) and grouped into `cells`. The `scan` takes a first bound from each query's
`seeds`, and rules rows out three times: by their cell's box, by their projected bytes, and by their
full-width bytes. `schedule` groups the queries that need a cell. `costs` estimates whether all this pays,
and with how many axes.
"""
