work_pool: v2-pool
vars: {factory: v2-factory}
