# Two of `muster serve`, of which one leads. The entry point of the image must be `muster`. It needs Nomad 1.4.
#
#   nomad var put nomad/jobs/muster token=@token.txt web_token="$(openssl rand -hex 32)" cert=@cert.pem key=@key.pem
#   nomad job run -var image=IMAGE -var address=https://HOST:4646 muster.nomad.hcl
#
# The token needs the policies in ../nomad. Add --allow-host for each name by which the page is reached.

variable "image" {
  type = string
}

variable "address" {
  type        = string
  description = "Where the tasks reach Nomad's API."
}

job "muster" {
  group "serve" {
    count = 2

    # When a roll drains the leader's node, the other carries on.
    constraint {
      distinct_hosts = true
    }

    network {
      port "https" {
        to = 8470
      }
    }

    service {
      name     = "muster"
      provider = "nomad"
      port     = "https"

      # Not HTTPS: Nomad checks by IP address, and before 1.9.6 cannot skip verifying the certificate.
      check {
        type     = "tcp"
        interval = "30s"
        timeout  = "10s"
      }
    }

    task "serve" {
      driver       = "docker"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      config {
        image = var.image
        ports = ["https"]
        args = [
          "serve", "--engine", "nomad", "--config", "/local/muster.toml",
          "--listen", "0.0.0.0:8470", "--tls-cert", "/secrets/tls.pem", "--tls-key", "/secrets/tls.pem",
        ]
      }

      env {
        NOMAD_ADDR = var.address
      }

      template {
        destination = "secrets/environment"
        env         = true
        data        = <<-EOT
          NOMAD_TOKEN={{ with nomadVar "nomad/jobs/muster" }}{{ .token }}{{ end }}
          MUSTER_TOKEN={{ with nomadVar "nomad/jobs/muster" }}{{ .web_token }}{{ end }}
        EOT
      }

      template {
        destination = "secrets/tls.pem"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/muster" }}{{ .cert }}
          {{ .key }}{{ end }}
        EOT
      }

      # Add your providers and sets, and turn on the controllers that you want. With none on, muster writes
      # only its history. Add [notify.NAME] tables for notifications.
      template {
        destination     = "local/muster.toml"
        left_delimiter  = "<%"
        right_delimiter = "%>"
        data            = <<-EOT
          version = 1
          journal = "cluster"
          history = "cluster"

          [serve]
          keep_size = false
          repair = false
          remove_gone_nodes = false
          resume = false
        EOT
      }

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
