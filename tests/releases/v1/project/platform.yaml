work_pool: v1-pool
