# Land files with Synapse, then clean them in a Fabric notebook. It needs the two blocks that it names.
name: lakehouse
tasks:
  - name: land
    for_each: tables.csv
    synapse:
      pipeline: land_table
      workspace: prod
  - name: clean
    depends_on: [land]
    fabric:
      item: clean_tables
      workspace: prod
      param:
        day: ${{ run.date }}
