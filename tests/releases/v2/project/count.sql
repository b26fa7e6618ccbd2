SELECT count(*) AS months FROM stock_data;
