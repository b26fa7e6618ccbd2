-- What each customer has ordered up to the run's date.
{{ config(materialized="table") }}

select customer, sum(cents) as cents
from {{ ref("orders") }}
where day <= date '{{ env_var("DAY") }}'
group by customer
