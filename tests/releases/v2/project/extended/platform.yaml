template: flow.jinja
