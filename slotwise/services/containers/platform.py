"""The keys of platform.yaml that concern container tasks."""

from typing import Annotated, Literal

from pydantic import Field

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.values import Model
from slotwise.services.containers.program import GIT_URL
from slotwise.services.containers.values import Annotation, Image, Label, Repository, Resources, Secret

DEFAULT_IMAGE = "default"


class Git(Model):
    host: Annotated[
        Repository,
        v.matching(r"([^/]+:|/).*", "a git URL", "Write such as https://git.example.com/analytics."),
    ] = Field(description="What a repository's short name is appended to.")
    token: Secret | None = Field(
        default=None, description="Sent to repositories under the host alone, as SECRET/KEY."
    )
    user: v.Word | None = Field(default=None, description="The user name that goes with a token.")

    @property
    def prefix(self) -> str:
        return self.host if self.host.endswith(("/", ":")) else f"{self.host}/"


class ContainerDefaults(Model):
    namespace: Label | None = None
    images: dict[str, Image] = Field(
        default={}, description="Base images by name; `default` is for tasks that name none."
    )
    pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    pull_secret: Label | None = None
    service_account: Label | None = None
    annotations: dict[Annotation, v.Text] = Field(default={}, description="For each Job and its pod.")
    resources: Resources = Resources()
    credentials: v.Word | None = Field(default=None, description="A saved Kubernetes Credentials block.")
    pod: dict[str, v.Nested] = Field(default={}, description="Parts of a pod spec for every Job.")
    start_timeout: v.Seconds | None = Field(default=None, description="How long a pod may take to start.")


class ContainerPolicy(Model):
    registries: v.Words | None = Field(default=None, description="What a task's image must lie under.")
    namespaces: v.Words | None = Field(default=None, description="The namespaces that a task may name.")
    pod_fields: v.Words | None = Field(
        default=None,
        description="What a task may set under `pod`, such as tolerations or containers.volumeMounts.",
    )


class ContainerPlatform(Model):
    runner: Literal["local", "kubernetes"] = "local"
    git: Git | None = None
    defaults: ContainerDefaults = ContainerDefaults()
    policy: ContainerPolicy = ContainerPolicy()

    def repository_url(self, repository: str) -> str:
        return self.git.prefix + repository if self.git and not GIT_URL.match(repository) else repository
