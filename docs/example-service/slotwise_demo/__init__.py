from slotwise.service import Service

SERVICE = Service(
    name="demo",
    summary="Run a made-up job that only takes time.",
    example="slotwise demo --param seconds=0.1",
    options="slotwise_demo.adapter:Options",
    adapter="slotwise_demo.adapter:DemoAdapter",
)
